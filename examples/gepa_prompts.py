"""GEPA (Agrawal et al. 2025) rewrites the prompts of a two-module strategy, one module at a time.

Run: python examples/gepa_prompts.py --model MODEL. It needs the gepa extra.
"""

from functools import partial

import gepa
from _search import main

from whyloop.analysis import reflections
from whyloop.runners import GEPAAdapter, Search, Workflow

SEED = Workflow([{"id": "research"}, {"id": "answer", "tools": False, "reads": ["research"]}])


def improve(search: Search, rounds: int) -> None:
    gepa.optimize(
        seed_candidate=search.prompts(search.seed),
        trainset=search.tasks("train"),
        valset=search.tasks("validation"),
        adapter=GEPAAdapter(search, partial(reflections, max_tokens=400)),
        reflection_lm=search.ask,
        stop_callbacks=lambda state: state.i + 1 >= rounds,
        use_wandb=False,
        use_mlflow=False,
    )


if __name__ == "__main__":
    main("gepa", __doc__, SEED, improve)
