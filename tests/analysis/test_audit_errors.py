"""What goes wrong in a log besides its tool calls."""

import json

import pytest
from support import command

from whyloop.analysis import audit
from whyloop.traces import import_traces


def logged(name, reply=None, error=None):
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": f"Where is {name}?"}]}
    choice = {"message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    outcome = error or {"response": {"choices": [choice]}}
    return json.dumps({"conversation_id": name, "request": request, **outcome})


def faults(lines, folder):
    (folder / "log.jsonl").write_text("\n".join(lines))
    import_traces(folder / "log.jsonl", folder / "prod")
    return dict(audit(folder / "prod").filter("not is_part").select("finding, n_episodes").fetchall())


@pytest.mark.slow
def test_failed_requests_and_empty_answers_are_found_and_the_hint_leads_to_them(tmp_path):
    lines = [logged(f"a{n}", "Here.") for n in range(4)] + [logged(f"b{n}", "") for n in range(3)]
    error = {"error": {"message": "Rate limit reached"}}
    for name, failure in [("c1", error), ("c2", {"response": error})]:
        lines += [logged(name, error=failure), logged(name, "Here.")]
    assert faults(lines, tmp_path) == {"empty_answer": 3, "logged_error": 2}
    printed = command("traces", "audit", "--store", tmp_path / "prod").stdout
    assert "The costliest fault is “empty answers”" in " ".join(printed.split())
    listed = command(*printed.splitlines()[-1].partition(": ")[2].split()).stdout
    assert len(listed.splitlines()) == 1 + 3


def test_a_log_that_keeps_no_replies_has_no_empty_answer(tmp_path):
    assert faults([logged(f"a{n}", "") for n in range(3)], tmp_path) == {}
