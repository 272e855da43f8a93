"""A screen and its confirmation, in our own loop."""

import re
from collections import Counter
from pathlib import Path

import pytest
from desk import call
from support import benchmark, rows

from whyloop.analysis import attribute, connect, proposal
from whyloop.runners import Reply, Scripted, replay, run
from whyloop.traces import Store, UserError

IDLE = {"section.Role", "section.Filler", "tool.get_jokes"}
MANY_SECTIONS = "".join(f"# S{n}\nText {n}.\n\n" for n in range(30))


def screened(store, estimand="screen"):
    found = connect(store).sql("from screen()").filter(f"estimand = '{estimand}'")
    records = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    return {
        row["factor"] if estimand != "confirmation" else (row["level"], row["baseline"]): row
        for row in records
    }


@pytest.fixture(scope="module")
def confirmed(study, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("confirmed"))
    given = study(90, holdout=40, prices={"scripted": {"input": 2, "output": 0}})
    return given, store, run(given, store, confirm=proposal)


@pytest.mark.slow
def test_a_screen_finds_each_parts_worth_and_counts_its_tokens(confirmed):
    _, store, _ = confirmed
    parts = screened(store)
    decided = {name: row["verdict"] for name, row in parts.items() if row["verdict"] in ("helps", "hurts")}
    assert decided == {"section.Key": "helps", "tool.get_facts": "helps", "section.Tone": "hurts"}
    assert {name for name, row in parts.items() if row["proposal"] == "cut"} == IDLE | {"section.Tone"}
    key = parts["section.Key"]
    assert key["ci_low"] < 0.4 < key["ci_high"] and key["n_tasks"] < parts["section.Role"]["n_tasks"] == 50
    assert key["tokens"] == len(r"# Key\nThe key is swordfish.\n\n")
    assert key["dollars_per_1000"] == pytest.approx(key["tokens"] * 1000 * 2 / 1e6)


@pytest.mark.slow
def test_a_confirmation_meets_no_task_of_the_screen_and_a_second_run_plays_nothing(confirmed):
    given, store, progress = confirmed
    is_confirming = f"plan_id = '{progress.plan_id}'"
    query = f"select list(distinct task_id) from plans where role = 'study' group by {is_confirming}"
    [(one,), (other,)] = rows(store, query)
    assert {len(one), len(other)} == {40, 50} and not set(one) & set(other)
    assert screened(store, "confirmation")["lean", "whole"]["verdict"] == "not worse"
    again = run(given, store, confirm=proposal)
    assert (again.played, again.stored_before) == (0, progress.played)


@pytest.mark.slow
def test_the_terminal_and_the_report_say_what_to_cut_and_show_no_share(confirmed, shell):
    store = confirmed[1].path
    said = shell("traces", "attribute", "--store", store)
    assert said.startswith(
        "Cut 4 of 6 parts (section.Role, section.Tone, section.Filler and tool.get_jokes):"
    )
    assert "not confirmed" not in said and "confounded" not in said and "Shapley" not in said
    assert "It is no Shapley share" in shell("traces", "attribute", "--store", store, "--details")
    shell("traces", "report", "--store", store, "--out", "report.html")
    page = Path("report.html").read_text()
    assert "<script>alert" not in page and "draw-" not in page
    assert (
        'var(--good); --shade: 24%">\n<div class="text"># Key' in page and page.count("passage is-cut") == 4
    )


def test_one_part_can_be_asked_for_sliced_and_gated(confirmed, shell):
    command = ["traces", "attribute", "--store", confirmed[1].path, "--factor", "section.Tone"]
    sliced = shell(*command, "--where", "task_id < 't3'", "--by", "seed", "--format", "json")
    assert [(row["factor"], row["estimand"], row["proposal"]) for row in sliced] == [
        ("section.Tone", "screen", None)
    ]
    assert shell(*command, "--fail-on", "hurts", code=1).startswith("Failed: keeping section.Tone lowers")


@pytest.mark.slow
def test_the_tokens_of_a_part_are_its_price_and_no_harm(confirmed, shell):
    said = shell("traces", "attribute", "--store", confirmed[1].path, "--metric", "tokens")
    assert re.match(r"Keeping tool.\w+ raises the tokens per episode by \d+%", said)
    assert said.count("tokens, costs") == 5 and "hurt" not in said


@pytest.mark.slow
def test_the_answer_is_about_the_screen_or_the_comparison_that_was_played_last(study, store):
    run(study(8), store)
    assert attribute(store).answer.startswith("Cut ")
    run(study(8, lambda sent: "fowl" in sent, ablate=[], vary={"system.add": ["fish", "fowl"]}), store)
    assert attribute(store).answer.startswith("Changing system.add from ")


@pytest.mark.parametrize("of_confirmation", [False, True])
def test_an_episode_of_a_screen_or_of_its_confirmation_can_be_replayed(confirmed, of_confirmation):
    given, store, progress = confirmed
    keys = f"select episode_key from plans where (plan_id = '{progress.plan_id}') = {of_confirmation}"
    cut = f"episode_key in ({keys}) and role = 'study' and scaffold != 'whole'"
    [(played, answer)] = rows(store, f"select trajectory_id, answer from trajectories where {cut} limit 1")
    again = replay(store, played, study=given)
    assert again.answer == answer
    assert replay(store, again.trajectory_id, study=given).answer == answer


def needs_the_key(sent):
    return "swordfish" in sent


@pytest.mark.slow
def test_a_needed_part_stays_in_and_a_screen_ends_once_no_part_is_in_doubt(study, store):
    progress = run(study(400, needs_the_key, ablate="system"), store, steer=proposal)
    parts = screened(store)
    assert parts["section.Key"]["n_tasks"] == 15
    assert 60 <= parts["section.Role"]["n_tasks"] < 120 and progress.planned == progress.played < 120 * 5
    assert {name for name, row in parts.items() if row["proposal"] == "keep"} == {"section.Key"}
    assert {row["proposal"] for row in parts.values()} == {"keep", "candidate"}


def test_what_a_settled_part_saves_buys_more_samples_of_the_others_and_no_more_episodes(study, store):
    def steer(store, design_id):
        return {"needed": ["section.Key"], "in_doubt": ["section.Tone"]}

    played = run(study(30, ablate="system"), store, steer=steer).played
    assert 30 * 8 - 30 < played <= 30 * 9
    assert rows(store, "select max(sample) from trajectories") == [(1,)]


def test_a_screen_that_shards_played_whole_is_not_played_again_in_rounds(study, store):
    for shard in ("1/2", "2/2"):
        run(study(20, needs_the_key, ablate="system", shard=shard), store, steer=proposal)
    assert run(study(20, needs_the_key, ablate="system"), store, steer=proposal).played == 0


@pytest.mark.parametrize(("n_tasks", "chance"), [(5, needs_the_key), (10, lambda sent: 0)])
def test_too_few_tasks_or_no_success_let_no_part_go(study, store, n_tasks, chance):
    run(study(n_tasks, chance, ablate="system"), store)
    assert {row["proposal"] for row in screened(store).values()} == {"keep"}


@pytest.mark.slow
def test_a_worse_lean_set_is_cut_nowhere_and_keep_puts_a_part_back(study, store, shell):
    given = study(43, lambda sent: "get_facts" in sent, holdout=40, ablate="tools", margin=0.2)

    def propose(store, design_id):
        return {"lean": ["tool.get_facts", "tool.get_jokes"]}

    run(given, store, confirm=propose)
    said = shell("traces", "attribute", "--store", store.path)
    assert said.startswith("Cut nothing: cutting 2 of 2 parts (tool.get_facts and tool.get_jokes) did harm.")
    assert "--keep PART to put a part back. Try tool.get_facts first" in said
    assert {row["proposal"] for row in screened(store).values()} == {"keep"}
    shell("traces", "report", "--store", store.path, "--out", "report.html")
    assert "passage is-cut" not in Path("report.html").read_text()
    run(given.updated(keep=["GET_FACTS"]), store, confirm=propose)
    said = shell("traces", "attribute", "--store", store.path, "--details")
    assert "This is try 2" in said and said.startswith("Cut 1 of 2 parts (tool.get_jokes):")


@pytest.mark.slow
@pytest.mark.parametrize(("held_out", "fate"), [(90, "candidate"), (104, "cut")])
def test_ties_confirm_a_set_once_a_loss_at_the_margin_would_hide_in_under_1_percent(
    study, store, shell, held_out, fate
):
    run(
        study(held_out + 10, lambda sent: "get_facts" in sent, holdout=held_out, ablate="tools"),
        store,
        confirm=proposal,
    )
    assert screened(store)["tool.get_jokes"]["proposal"] == fate
    assert ("tasks are too few" in shell("traces", "attribute", "--store", store.path)) == (fate != "cut")


@pytest.mark.slow
def test_a_released_screen_with_a_worse_lean_set_and_a_confirmed_fallback_gives_one_answer(shell):
    from release.released import RELEASED_PAGES

    if not RELEASED_PAGES:
        pytest.skip("This checkout lacks the history.")
    store = RELEASED_PAGES["ablate"].root / "examples" / "results" / "lean_prompt"
    parts = screened(store)
    assert Counter(row["proposal"] for row in parts.values()) == {"cut": 11, "keep": 8}
    assert parts["tool.lights_off"]["proposal"] == parts["tool.set_timer"]["proposal"] == "keep"
    shell("traces", "report", "--store", store, "--out", "report.html")
    page = Path("report.html").read_text()
    assert set(re.findall(r"[Cc]ut (\d+) of 19", page)) == {"11"} and page.count("passage is-cut") == 11


def test_a_floored_screen_says_so(study, store, shell):
    run(study(10, lambda sent: all(word in sent for word in ("fish", "rude", "get_facts"))), store)
    assert "seldom succeeds" in shell("traces", "attribute", "--store", store.path)


@pytest.mark.parametrize(("design", "estimand"), [("leave-one-out", "leave-one-out"), ("screen", "screen")])
def test_any_vary_takes_a_design_with_any_number_of_levels(study, store, design, estimand):
    vary = {"system.add": ["unchanged", "fish", "fowl"], "tool.get_facts": [], "scratchpad": []}
    run(study(8, lambda sent: "fowl" in sent, prompt="Hi.", ablate=[], vary=vary, design=design), store)
    assert attribute(store).select("estimand, factor, level, effect").fetchall() == [
        (estimand, "scratchpad", "on", 0),
        (estimand, "system.add", "fish", 0),
        (estimand, "system.add", "fowl", 1),
        (estimand, "tool.get_facts", "on", 0),
    ]


@pytest.mark.slow
def test_a_full_design_has_shapley_shares_beside_its_parts(study, store):
    run(study(6, lambda sent: "get_facts" in sent, ablate="tools", design="full"), store)
    effects = attribute(store).filter("factor = 'tool.get_facts'").select("estimand, effect").fetchall()
    assert dict(effects) == {"screen": 1, "contrast": 1, "shapley": 1}


@pytest.mark.parametrize(("budget", "tasks", "samples"), [(20, 2, 1), (32, 4, 1), (70, 4, 2)])
def test_a_budget_buys_tasks_and_then_samples(study, store, budget, tasks, samples):
    assert budget - 8 < run(study(4, budget=budget), store).played <= budget
    assert rows(store, "select count(distinct task_id), max(sample) + 1 from trajectories") == [
        (tasks, samples)
    ]


def test_more_tasks_add_to_a_screen(study, store):
    first = run(study(3), store)
    assert run(study(5), store).stored_before == first.played


@pytest.mark.slow
def test_a_task_that_a_run_left_half_played_is_in_no_effect(study, store):
    given = study(4, prices={"scripted": {"input": 1e6, "output": 0}}, max_cost=7000, concurrency=1)
    played = run(given, store).played
    assert 9 < played < 27 and played % 9
    assert {row["n_tasks"] for row in screened(store).values()} == {played // 9}


def test_a_fault_in_every_episode_stops_a_screen(study, store):
    with pytest.raises(UserError, match="all ended in one error"):
        run(study(40, lambda sent: 1 / 0), store)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pin": ["Rule"]}, "section.Role"),
        ({"pin": ["*"]}, "Every part is pinned"),
        ({"prompt": "One line."}, "nowhere to cut"),
        ({"prompt": "A line.\n" * 300, "grain": "Lines"}, "302 parts"),
        ({"prompt": MANY_SECTIONS, "design": "full"}, "32 factors has 4,294,967,296 arms"),
        (
            {"prompt": MANY_SECTIONS, "ablate": [], "vary": {f"section.S{n}": [] for n in range(30)}},
            "30 factors has 1,073,741,824 arms",
        ),
        ({"design": "full", "vary": {"max_steps": list(range(1, 101))}}, "7 factors has 6,400 arms"),
        ({"proposals": {}}, "key.*proposals"),
        ({"holdout": 4}, "4 of 4 tasks"),
        ({"budget": 7}, "each takes 8 episodes"),
        ({"keep": ["Role"]}, "--keep needs --confirm"),
        ({"confirm": True, "holdout": 2}, "computes no statistic"),
        ({"design": "leave_one_out", "at_once": 2}, "--at-once needs a screen"),
        ({"ablate": ["AGENTS.md"]}, "Only a cmd: agent"),
        ({"ablate": [], "design": "screen"}, "nothing to vary"),
        ({"vary": {"system": ["a", "b"]}}, "cuts one prompt"),
    ],
)
def test_what_cannot_act_is_refused(study, store, fields, cause):
    with pytest.raises(UserError, match=cause):
        run(study(**fields), store)


@pytest.mark.integration
def test_a_screen_finds_what_leave_one_out_misses():
    screens = benchmark("screens")
    found, _ = screens.findings(screens.MIXED, screens.Way(), 100)
    missed, _ = screens.findings(screens.MIXED, screens.Way("leave-one-out", is_steered=False), 100)
    assert sum(found) / 4 > 0.85 and max(missed) < 0.2


@pytest.mark.integration
def test_eight_small_parts_are_kept_and_most_idle_ones_are_cut_within_8800_episodes():
    screens = benchmark("screens")
    found = screens.cuts(screens.EIGHT_SMALL, 330, [900], studies=20)[900]
    assert found.confirmed >= 0.5 and found.idle_cut >= 0.7 and found.most_episodes <= 8800
    assert found.confirmed_and_bad == 0


@pytest.mark.integration
def test_on_30_tasks_a_proposal_seldom_loses_more_than_the_margin():
    screens = benchmark("screens")
    found = screens.cuts(screens.EIGHT_SMALL, 30, [90], studies=100)[90]
    assert found.proposed_and_bad < 0.15 and found.confirmed_and_bad <= 0.01


def test_a_tool_whose_tasks_fail_for_another_cause_stays_and_one_that_is_never_called_goes(study, store):
    """Every fourth task needs a joke, and is lost with or without one."""

    def answer(request):
        sent = str(request.as_json())
        needs_joke = int(re.search(r"Task (\d+)", sent)[1]) % 4 == 0
        if needs_joke and "get_jokes" in sent and "boats" not in sent:
            return Reply(call("get_jokes", topic="boats"))
        return Reply("no" if needs_joke else "yes")

    run(study(40, models=Scripted(answer), ablate=["tools"]), store)
    parts = screened(store)
    assert parts["tool.get_jokes"]["effect"] == 0 and parts["tool.get_jokes"]["n_used"] > 0
    assert parts["tool.get_jokes"]["proposal"] == "keep"
    assert (parts["tool.get_facts"]["n_used"], parts["tool.get_facts"]["proposal"]) == (0, "candidate")


@pytest.mark.slow
def test_a_part_that_every_task_needs_ranks_first_though_it_was_settled_on_fewer_points(study, store, shell):
    def chance(sent):
        return (
            ("swordfish" in sent) * (1 if "get_facts" in sent else 0.3) * (1 if "get_jokes" in sent else 0.5)
        )

    run(study(120, chance), store, steer=proposal)
    parts = screened(store)
    assert parts["section.Key"]["n_tasks"] < parts["tool.get_jokes"]["n_tasks"]
    printed = shell("traces", "attribute", "--store", store.path)
    assert "the most needed first: section.Key (0% without it" in printed
