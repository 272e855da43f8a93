"""Logs that the real programs write give the totals that their server counted, or that they report."""

import pytest
from formats import programs
from support import rows

from whyloop.traces import import_traces

pytestmark = pytest.mark.integration

TOTALS = """
    select count(*), sum(n_steps), (select count(*) from tool_calls), sum(prompt_tokens),
        sum(completion_tokens)
    from trajectories
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bring(store):
    imported = import_traces("logs", store)
    assert not imported.failed
    assert import_traces("logs", store).already_there == imported.added


@pytest.mark.parametrize(
    "play",
    [
        programs.claude_code,
        programs.codex,
        programs.openhands,
        programs.mini_swe_agent,
        lambda: programs.mini_swe_agent("--model-class", "litellm_response"),
    ],
)
def test_an_agents_turns_calls_and_tokens_are_the_servers_own(store, play):
    counted = play()
    bring(store)
    assert rows(store, TOTALS) == [(1, *map(counted.get, ("turns", "calls", "read", "wrote")))]
    assert rows(store, "select sum(prompt_tokens) from attempts") == [(counted["read"],)]


def test_promptfoo_gives_its_own_counts_and_an_arm_for_each_prompt(store):
    reported = programs.promptfoo()
    bring(store)
    query = (
        "select count(*) filter (solved), count(*) filter (not solved), sum(prompt_tokens) from trajectories"
    )
    assert rows(store, query) == [reported]
    assert rows(store, "select count(distinct arm_id), count(distinct task_id) from trajectories") == [(2, 3)]


def test_lm_eval_gives_its_own_rate_for_each_filter(store):
    reported = programs.lm_eval()
    bring(store)
    assert (
        dict(rows(store, "select components['filter'], avg(solved::int) from trajectories group by 1"))
        == reported
    )
