"""Plan the check of a screen's proposal. The proposal is asked for, since a run computes no statistic."""

from collections.abc import Callable, Mapping, Sequence

from ...traces import Store
from ..study.designs import sets_to_confirm
from ..study.parts import Names
from ..study.plan import Plan
from ..study.study import Proposal

Propose = Callable[[Store, str], Mapping[str, Sequence[str]]]
"""Called with a design's id: the parts that the sets `lean` and `fallback` leave out."""


def confirmation(screen: Plan, store: Store, propose: Propose) -> Plan | None:
    """None if no model has anything to cut."""
    kept, proposals = Names("--keep", screen.study.keep), {}
    for design in screen.designs.values():
        proposed = propose(store, design.design_id)
        lean, fallback = (
            [part for part in proposed.get(name, ()) if part not in kept] for name in ("lean", "fallback")
        )
        if cuts := sets_to_confirm(lean, fallback):
            proposals[design.arm_id] = Proposal(design_id=design.design_id, cuts=cuts)
    return Plan(screen.study.updated(proposals=proposals), like=screen) if proposals else None
