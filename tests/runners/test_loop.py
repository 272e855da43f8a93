import json

import pytest
from desk import call, play, saying, verdicts
from support import rows

from whyloop.analysis import connect
from whyloop.runners import ContextOverflow, Reply, Scripted

BROKEN = "<tool_call>{oops</tool_call>"


def test_a_rejected_reply_is_kept_and_its_note_never_enters_the_history(store):
    model = saying(BROKEN, call("fly"), call("write", text="a"), "done")
    episode = play(store, model)
    assert verdicts(episode) == [["malformed", "unknown_tool", "accepted"], ["accepted"]]
    assert episode.solved
    assert ["rejected" in request.prompt for request in model.requests] == [False, True, True, False]
    counts = (
        connect(store).sql("select reason, count, recovered from regenerate_counts order by 1").fetchall()
    )
    assert counts == [("malformed", 1, 1), ("unknown_tool", 1, 1)]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (BROKEN, "malformed"),
        ("  ", "empty"),
        (call("write", text=3), "bad_arguments"),
        (call("write"), "bad_arguments"),
    ],
)
def test_a_step_gets_two_retries_or_with_regenerate_off_none(store, reply, verdict):
    on = play(store, saying(reply))
    assert (on.end_reason, on.solved, verdicts(on)) == ("retries_exhausted", False, [[verdict] * 3])
    off = play(store, saying(reply), regenerate=False)
    assert (off.end_reason, verdicts(off)) == ("invalid_action", [[verdict]])


def test_when_retries_run_out_on_a_repeat_one_more_attempt_asks_for_plain_text(store):
    model = saying(*[call("read")] * 4, "done")
    assert verdicts(play(store, model)) == [["accepted"], [*["repeated_call"] * 3, "accepted"]]
    assert "plain text" in model.requests[-1].prompt.rpartition("tool_response")[2]


def test_a_read_may_be_repeated_after_a_write_and_a_failed_call_at_once(store):
    replies = [call("read"), call("write", text="a"), call("read"), call("jam"), call("jam"), "done"]
    assert verdicts(play(store, saying(*replies))) == [["accepted"]] * 6


def test_the_fourth_tool_error_in_a_row_ends_the_episode(store):
    episode = play(store, saying(call("jam")))
    assert (episode.end_reason, episode.n_steps) == ("tool_errors", 4)


def test_the_step_limit(store):
    episode = play(store, saying(call("read")), regenerate=False, max_steps=3)
    assert (episode.end_reason, episode.n_steps, episode.answer) == ("step_limit", 3, None)


def test_several_calls_in_a_reply_run_in_order_and_text_beside_them_stays_out_of_the_history(store):
    model = saying(f"<think>hidden</think>Let me see.\n{call('write', text='a')}\n{call('read')}", "done")
    [step, _] = play(store, model).steps
    assert [(each.name, each.result) for each in step.tool_calls] == [
        ("write", "notes: ['a']"),
        ("read", "notes: ['a']"),
    ]
    assert step.thought == "hidden\nLet me see."
    assert "hidden" not in model.requests[1].prompt
    assert "Let me see" not in model.requests[1].prompt


@pytest.mark.parametrize(
    ("settings", "visible"), [({}, 3), ({"window": 2}, 2), ({"window": 1}, 1), ({"scratchpad": False}, 0)]
)
def test_what_the_model_sees_of_results(store, settings, visible):
    model = saying(*(call("write", text=text) for text in "abc"), "done")
    episode = play(store, model, **settings)
    assert model.requests[-1].prompt.count("notes: [") == visible
    assert episode.steps[0].observation == "notes: ['a']"
    assert episode.steps[0].shown == ("notes: ['a']" if visible else "")


def test_without_tools_the_first_reply_is_the_answer(store):
    model = saying("done")
    assert play(store, model, tools=False).solved
    assert "write" not in model.requests[0].prompt


def test_an_overflow_is_scored_and_keeps_the_replies_before_it(store):
    replies = iter([Reply(BROKEN, completion_tokens=7)])

    def script(request):
        if reply := next(replies, None):
            return reply
        raise ContextOverflow

    episode = play(store, Scripted(script))
    assert (episode.end_reason, episode.solved, episode.completion_tokens) == ("context_overflow", False, 7)


def test_a_model_that_fails_is_an_unscored_error_and_is_tried_again(store):
    failed = play(store, Scripted(lambda request: 1 / 0))
    assert (failed.end_reason, failed.solved) == ("error", None)
    assert "ZeroDivisionError" in failed.error


def test_every_request_can_be_rebuilt_from_linear_space(store):
    model = saying(
        *(reply for n in range(30) for reply in (BROKEN, call("write", text=f"é\n{n}" * 5))), "done"
    )
    episode = play(store, model, max_steps=40)
    rebuilt = [
        episode.request(n, k) for n, step in enumerate(episode.steps) for k in range(len(step.attempts))
    ]
    assert rebuilt == [json.loads(json.dumps(request.as_json())) for request in model.requests]
    [(stored,)] = rows(store, "select sum(length(request_edit)) from attempts")
    assert stored < len(model.requests[-1].prompt)
