"""The episodes of a study whose arms come from a design: which arms each task meets, and in what order."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...schema.base import digest
from ...schema.design import Design, DesignKind
from ...traces.errors import UserError
from ..messages import Reply
from ..models.base import Backend
from .arms import Arms, PlannedArm
from .designs import WHOLE, Block, Factor, Factors, Row, confirming
from .first_request import of_agent, of_our_loop
from .parts import SYSTEM, TOOLS, components_of, pieces_of, sources_of
from .portions import afford, at_random, hold_out
from .study import FirstRequest, Study
from .tasks import Tasks

_BASELINES = ("off", "false", "all", "unchanged")
_MOST_IN_A_GRID, _MOST_FACTORS = 12, 250


def check_design(study: Study) -> None:
    """Refuse an option that could not act."""
    is_screen = study.has_design and study.design in (None, "screen")
    for names, is_met, needed in [
        (["grain", "pin", "holdout", "confirm"], study.ablate, "--ablate"),
        (["at_once", "draws"], is_screen, "a screen: --ablate, or --design screen"),
        (["keep", "margin"], study.confirm, "--confirm"),
        (["confirm"], study.holdout, "tasks that the screen has not seen: add --holdout, such as 0.5"),
        (["until_decided", "aa"], not study.has_design, "a full grid of --vary"),
        (["shard"], not study.confirm, "a run without --confirm, as a proposal takes the whole screen"),
    ]:
        for name in names if not is_met else ():
            if getattr(study, name):
                raise UserError(f"--{name.replace('_', '-')} needs {needed}.")


class Turn(NamedTuple):
    position: int
    sample: int
    arm: PlannedArm
    sides: str
    is_whole: bool


class Schedule:
    def __init__(
        self,
        study: Study,
        builder: Arms,
        backends: Sequence[Backend],
        tasks: Mapping[int, Tasks],
    ) -> None:
        """It narrows `tasks` to those that it plays."""
        self._builder, self._tasks = builder, tasks
        sources = sources_of(study, builder.files)
        if not study.first_request and {SYSTEM, TOOLS}.intersection(sources):
            wholes, problems = builder.of(backends[0], (WHOLE, {})), tasks[backends[0].replicate].problems
            if study.agent:
                study = study.updated(first_request=of_agent(wholes[0], backends[0], problems))
            sent = study.first_request or of_our_loop(wholes, is_cut=SYSTEM in sources)
        else:
            sent = study.first_request or FirstRequest()
        self.study = study
        self.pieces = pieces_of(study, sources, sent, builder.files)
        self._components = components_of(self.pieces)
        self._varied = builder.axes
        levels = dict.fromkeys(self._components, ("off", "on")) | self._varied
        self._factors = Factors(
            Factor(name, sorted(each, key=lambda level: level not in _BASELINES))
            for name, each in levels.items()
        )
        if not self._factors.contrasts:
            raise UserError(f"--design {study.design} has nothing to vary. Add --ablate or --vary.")
        self.kind: DesignKind = "confirmation" if study.proposals else study.design or "screen"
        if self.kind == "full" and len(levels) > _MOST_IN_A_GRID:
            raise UserError(
                f"A full grid of {len(levels)} factors has {2 ** len(levels):,} arms or more. Leave out "
                f"--design full, or --pin parts until {_MOST_IN_A_GRID} are left."
            )
        if len(levels) > _MOST_FACTORS:
            raise UserError(
                f"There are {len(levels):,} parts, and a design takes {_MOST_FACTORS}. Choose a coarser "
                "--grain, or --pin some."
            )
        self._arms: dict[Backend, dict[Row, list[PlannedArm]]] = {backend: {} for backend in backends}
        self._wholes = {each: self._arms_of(each, self._factors.whole, WHOLE) for each in backends}
        self.n_held_out = max(hold_out(study, each) for each in tasks.values())
        if study.proposals:
            self.turns = {backend: [*self._confirming(backend)] for backend in backends}
        else:
            contexts = sum(map(len, self._wholes.values()))
            samples, spare = afford(study, tasks.values(), self._most_rows() * contexts)
            n_wholes = None if spare is None else spare // contexts
            self.turns = {backend: [*self._screening(backend, samples, n_wholes)] for backend in backends}

    def arms(self, backend: Backend) -> list[PlannedArm]:
        """The whole one first."""
        return [arm for each in self._arms[backend].values() for arm in each]

    @property
    def identity(self) -> str:
        """All that decides its sides, beside the plan's arms and tasks."""
        study = self.study
        settings = [self.kind, study.at_once, study.draws, study.budget, self.n_held_out]
        proposals = {arm_id: each.model_dump() for arm_id, each in study.proposals.items()}
        return digest(settings, proposals, [each.model_dump() for each in self.pieces], self._factors.names)

    def records(self, plan_id: str, env: str) -> dict[Backend, Design]:
        return {each: self._record(plan_id, each, env) for each, turns in self.turns.items() if turns}

    def _record(self, plan_id: str, backend: Backend, env: str) -> Design:
        study, contrasts = self.study, self._factors.contrasts
        if proposal := study.proposals.get(self._whole_id(backend)):
            contrasts, _ = confirming(proposal.cuts)
        price = study.prices[backend.label].of if backend.label in study.prices else backend.list_price()
        shares_draws = study.draws is not None and study.draws < max(map(len, self._tasks.values()))
        return Design(
            design_id=digest(plan_id, self._whole_id(backend)),
            env=env,
            arm_id=self._whole_id(backend),
            kind=self.kind,
            contrasts=contrasts,
            pieces=self.pieces,
            n_held_out=self.n_held_out,
            at_once=study.at_once if (study.at_once or 0) < len(self._factors.names) else None,
            shared_draws=study.draws if shares_draws else None,
            input_price=price and 1000 * price(Reply(prompt_tokens=1000, completion_tokens=0)),
            confirms=proposal and proposal.design_id,
            cuts=proposal.cuts if proposal else {},
            margin=study.margin,
        )

    def _screening(self, backend: Backend, samples: int, n_wholes: int | None) -> Iterator[Turn]:
        """The tasks of a draw take each arm in turn, so that a model reads its prompt once for all."""
        study, tasks, whole = self.study, self._tasks[backend.replicate], self._factors.whole
        # A screen's estimates do not need the whole set, so a budget pays for it last.
        meet_whole = set(at_random(study, tasks, "whole")[:n_wholes])
        beside = {whole: "." * len(self._factors.contrasts)}
        n_draws = min(study.draws or len(tasks), len(tasks))
        for draw in range(n_draws):
            is_mirror = n_draws < len(tasks) and draw % 2 == 1
            for sample in range(samples):
                seed = digest(study.seed, tasks.problems[draw - is_mirror].id, sample)
                block = self._block(seed, is_mirror)
                for row, sides in (beside | block).items():
                    for arm in self._arms_of(backend, row, self._label(row)):
                        for position in range(draw, len(tasks), n_draws):
                            if row in block or (sample == 0 and position in meet_whole):
                                yield Turn(position, sample, arm, sides, row == whole)

    def _confirming(self, backend: Backend) -> Iterator[Turn]:
        if not (proposal := self.study.proposals.get(self._whole_id(backend))):
            return
        _, sides = confirming(proposal.cuts)
        for position in range(len(self._tasks[backend.replicate])):
            for sample in range(self.study.samples):
                for name, side in sides.items():
                    for arm in self._arms_of(
                        backend, self._factors.without(proposal.cuts.get(name, ())), name
                    ):
                        yield Turn(position, sample, arm, side, name == WHOLE)

    def _block(self, seed: str, is_mirror: bool) -> Block:
        if self.kind == "screen":
            return self._factors.screen(seed, self.study.at_once, mirrored=is_mirror)
        return self._factors.full() if self.kind == "full" else self._factors.leave_one_out()

    def _most_rows(self) -> int:
        if self.kind == "screen":
            return self._factors.most_in_a_screen(self.study.at_once)
        return len(self._block("", False))

    def _label(self, row: Row) -> str | None:
        return f"draw-{digest(row)[:8]}" if self.kind == "screen" else None

    def _arms_of(self, backend: Backend, row: Row, label: str | None) -> list[PlannedArm]:
        """One for each strategy and scaffold."""
        if row not in self._arms[backend]:
            values = dict(zip(self._factors.names, row, strict=True))
            if label != WHOLE:  # It speaks for the parts that the others leave alone.
                values = {name: at for name, at in values.items() if at != "on" or name in self._varied}
            cell = {self._components.get(name, name): at for name, at in values.items()}
            self._arms[backend][row] = self._builder.of(backend, (label, cell))
        return self._arms[backend][row]

    def _whole_id(self, backend: Backend) -> str:
        return self._wholes[backend][0].record.arm_id
