"""WebShop, on a shop of our own and on its public small set."""

import importlib.util
import json

import pytest
from support import needs, public_data, rows

from whyloop.runners import Scripted, Study, replay, run
from whyloop.traces import UserError


def product(asin, name, query, pricing, **options):
    return {
        "asin": asin,
        "name": name,
        "full_description": f"A fine {query}.",
        "small_description": ["Easy to clean"],
        "query": query,
        "product_category": f"Home \u203a {query}",
        "pricing": pricing,
        "customization_options": {key: [{"value": each} for each in some] for key, some in options.items()},
    }


PRODUCTS = [
    product("B01", "Steel Kettle with Whistle", "kettle", "$19.50", Size=["Small", "Large"]),
    product("B02", "Glass Kettle", "kettle", "$300.00"),
    product("B03", "Wool Socks", "socks", "$5.00$9.00"),
]
ATTRIBUTES = {
    "B01": {
        "attributes": ["rust proof"],
        "instruction": "I want a rust proof kettle",
        "instruction_attributes": ["rust proof"],
    }
}
CROWD = {
    "B01": [
        {
            "instruction": "get me a large kettle that never rusts.",
            "instruction_attributes": ["rust proof"],
            "instruction_options": ["large"],
        },
        {"instruction": "anything.", "instruction_attributes": []},
    ],
    "B99": [{"instruction": "a product that the shop lacks.", "instruction_attributes": ["new"]}],
}


@pytest.fixture(autouse=True)
def _nouns():
    needs(importlib.util.find_spec("en_core_web_sm"), "spaCy's English model")


@pytest.fixture
def shop(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    for name, content in [("shuffle", PRODUCTS), ("ins_v2", ATTRIBUTES), ("human_ins", CROWD)]:
        (folder / f"items_{name}.json").write_text(json.dumps(content))
    return folder


def shopper(actions):
    """It counts its turns from the prompt, so that a replay can start anywhere."""
    return Scripted(lambda request: actions[request.prompt.rpartition("Instruction")[2].count("Observation")])


def played(store, shop, *actions, **settings):
    model = shopper([f" {each}" for each in actions])
    settings = {"max_steps": len(actions), **settings}
    run(Study(env="webshop", data=shop, models=[model], strategies=["act"], set=settings), store)
    [episode] = store.read()
    return episode, model


@pytest.mark.parametrize(
    ("clicks", "reward", "feedback"),
    [
        (["B01", "large"], 1, "Right."),
        (["b01", "small", "Description", "< Prev", "LARGE"], 1, "Right."),
        (["B01", "large", "< Prev", "B01"], 2 / 3, "The purchase misses the option large."),
        (
            ["B02"],
            0,
            "The purchase misses the attribute rust proof, and the option large, and the price limit.",
        ),
    ],
)
def test_a_purchase_earns_the_share_of_the_goal_that_it_meets(store, shop, clicks, reward, feedback):
    episode, _ = played(store, shop, "Search[kettles]", *(f"Click[{each}]" for each in [*clicks, "Buy Now"]))
    [score] = episode.scores
    assert (score.score, score.solved, score.feedback) == (pytest.approx(reward), reward == 1, feedback)
    assert episode.task.input.startswith("get me a large kettle that never rusts, and price lower than")


def test_what_a_page_does_not_offer_is_refused_and_a_query_is_only_words(store, shop):
    actions = ["Click[Buy Now]", 'Search[socks AND -"(text:*]', "Search[kettle]", "Click[B01]"]
    episode, _ = played(store, shop, *actions)
    assert [step.observation for step in episode.steps] == [
        "Invalid action. This page has no such button.",
        "Page 1 of 1 results. [Back to Search]\n[B03] Wool Socks, $5.00 to $9.00",
        "Invalid action. To search again, first click Back to Search.",
        "Invalid action. This page has no such button.",
    ]
    assert episode.scores[0].score == 0


def test_a_replay_finds_the_page_and_the_options_as_they_were(store, shop):
    episode, model = played(store, shop, "Search[kettle]", "Click[B01]", "Click[large]", "Click[Buy Now]")
    study = Study(env="webshop", data=shop, models=[model], strategies=["act"], set={"max_steps": 4})
    again = replay(store, episode.trajectory_id, step=3, study=study)
    assert (again.answer, again.solved) == (episode.answer, True)


def test_the_gold_program_solves_a_goal_for_each_option(store, shop):
    settings = {"goals": "synthetic", "max_steps": 4}
    run(
        Study(env="webshop", data=shop, models=[shopper([" ?"] * 4)], strategies=["act"], set=settings), store
    )
    assert rows(store, "select role, count(*), avg(score) from controls group by role order by role") == [
        ("chance", 2, pytest.approx(1 / 6)),
        ("gold", 2, 1),
    ]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("items_shuffle.json", '[{"asin": "B01"}]', "lacks the field"),
        ("items_ins_v2.json", "[]", "has to be one JSON object"),
        ("items_human_ins.json", '{"B01": [{}]}', "has to list, for each product"),
        ("items_shuffle_1000.json", "[]", "holds one items_shuffle"),
    ],
)
def test_a_wrong_file_is_named(store, shop, name, content, cause):
    (shop / name).write_text(content)
    with pytest.raises(UserError, match=cause):
        run(Study(env="webshop", data=shop, models=[shopper([])]), store)


@pytest.mark.integration
def test_the_small_set_has_its_6910_goals():
    from whyloop.runners.suites.webshop import environment

    assert len({problem.id for problem in environment(public_data("webshop")).problems(0)}) == 6910
