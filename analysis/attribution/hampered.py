"""Say when an arm's failures may be due to a setting, and not to its model."""

from itertools import groupby

import duckdb

from ..arms import arm_namer, tell_apart
from ..connection import fetch
from .wording import listed

_NAMED = 3
_CAUSES = {
    "truncated": "cut replies. Set max_new_tokens {more}, or cap or stop the thinking with thinking",
    "context_overflow": "overflows. Raise context or the server's limit, or show fewer results with window",
    "malformed": "unreadable calls. Check chat_template and native_tools, or turn on constrain or rescue",
}


def hampered_sentences(connection: duckdb.DuckDBPyConnection) -> dict[str, list[str]]:
    """By environment."""
    arms = tell_apart(fetch(connection, "from _hampered_arms"))
    name, said = arm_namer(arms), {}
    for (env, cause), group in groupby(arms, lambda arm: (arm["env"], arm["cause"])):
        alike = list(group)
        # A model that may think has more room than its `max_new_tokens` says, so only its replies tell.
        longest = max(arm["longest_reply"] or 0 for arm in alike)
        cure = _CAUSES[cause].format(more=f"above {longest}" if longest else "higher")
        names = [f"{name(arm)} ({arm['n_hampered']:,} of {arm['n_failed']:,})" for arm in alike]
        names = names[:_NAMED] + [f"{len(names) - _NAMED:,} more arms"] * (len(names) > _NAMED)
        said.setdefault(env, []).append(
            f"Most failures of {listed(names)} never gave a whole answer, chiefly through {cure}."
        )
    return said
