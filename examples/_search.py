"""What the GEPA, AFlow and ACE examples share: their flags, and the held-out test that ends them."""

import argparse
from collections.abc import Callable

from whyloop.analysis import attribute, connect
from whyloop.runners import Search, Strategy, Study
from whyloop.traces import Store, UserError


def main(name: str, about: str | None, seed: Strategy | str, improve: Callable[[Search, int], None]) -> None:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="as for `runners run`")
    parser.add_argument("--reflector", metavar="MODEL", help="the model that reflects, if not --model")
    parser.add_argument("--study", default="graph", help="a built-in study or a .toml file, for its tasks")
    parser.add_argument("--data", metavar="PATH")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--store", default="trace-store")
    for flag, default in {"train": 15, "validation": 15, "test": 30, "rounds": 10}.items():
        parser.add_argument(f"--{flag}", type=int, default=default, metavar="N", help=f"default: {default}")
    parser.add_argument("--reflector-tokens", type=int, default=1024, metavar="N")
    flags = parser.parse_args()
    try:
        study = Study.load(
            flags.study,
            name=name,
            models=[flags.model],
            strategies=[seed],
            scaffolds=[],
            set=dict(each.partition("=")[::2] for each in flags.set),
            **({"data": flags.data} if flags.data else {}),
        )
        search = Search(
            study,
            Store(flags.store),
            train=flags.train,
            validation=flags.validation,
            test=flags.test,
            reflector=flags.reflector,
            reflector_tokens=flags.reflector_tokens,
        )
        improve(search, flags.rounds)
        conclude(search)
    except UserError as error:
        parser.exit(2, f"Error: {error}\n")


def conclude(search: Search) -> None:
    """Choose on validation tasks, then ask the test tasks whether that choice beats the seed."""
    lineage = connect(search.store, study=search.name).sql("from lineage")
    print(f"\nThe candidates of {search.name}:")
    lineage.select(
        "candidate_id, parent_id, left(change, 40) as change, train_score, validation_score"
    ).show()
    proposals = lineage.filter("version > 0").order("validation_score desc, train_score desc, version")
    if not (found := proposals.select("candidate_id").limit(1).fetchall()):
        print("Nothing was proposed, so there is nothing to test.")
        return
    best = search.candidate(found[0][0])
    columns = "estimand, factor, n_tasks, round(columns('effect|ci_'), 3), wins, losses, verdict"
    if len(best.prompts) > 1:
        print("Each edit's share, on the test tasks:")
        attribute(search.store, **search.test(best, each_edit=True)).select(columns).show()
    print(f"The best proposal, {best.candidate_id}, against the seed, on the test tasks:")
    attribute(search.store, **search.test(best)).select(columns).show()
