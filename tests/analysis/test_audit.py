"""Logs with planted faults and costs, in the formats that users have."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from browsing import played
from support import command, episode, public_data

from whyloop.analysis import audit, connect
from whyloop.analysis.viewer.server import create_app
from whyloop.schema import Attempt, Step, ToolCall
from whyloop.schema.request_log import RequestLog
from whyloop.traces import Store, import_traces, redact_traces

SYSTEM = "Help the customer. " * 400
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "It does a thing. " * 20}}
    for name in ("get_order", "refund", "run_tests", "edit", "weather")
]
EMAIL, CARD = "ann.lee@example.com", "4111 1111 1111 1111"
FAILS = ("refund", {"id": 1}, f"Error: no refund to {EMAIL} on {CARD}")
READS = ("get_order", {"id": 1}, '{"error": null, "items": "' + "a saw, " * 200 + '"}')
TESTS = ("run_tests", {}, "ok")
CUT = "The policy says th"

# Each has the calls and the last reply of a conversation, and how many of it are planted.
PLANTED = {
    "clean": ([READS], "Your saw has shipped.", 9),
    "loop": ([READS, READS, READS], "Your saw has shipped.", 4),
    "ignored": ([READS, FAILS], "It is refunded, no problem. Don't hesitate to write.", 6),
    "admitted": ([READS, FAILS], "The refund did not go through.", 2),
    "implied": ([READS, FAILS], "No refund is available.", 1),
    "retried": ([FAILS, ("refund", {"id": 2}, "done")], "It is refunded.", 2),
    "polling": ([("get_order", {"id": 1}, f"{n}0% packed") for n in range(4)], "It is packed.", 2),
    "testing": ([TESTS, ("edit", {"n": 1}, "ok"), TESTS, ("edit", {"n": 2}, "ok"), TESTS], "Mended.", 2),
    "cut": ([READS], CUT, 5),
}
FAULTS = {("loop", None): 4, ("ignored_error", None): 6, ("failed_call", "refund"): 11}


def conversations():
    for name, (calls, reply, n_planted) in PLANTED.items():
        for number in range(n_planted):
            yield f"{name} {number}", calls, reply


def chat_log(folder, usage=None):
    lines = []
    for name, calls, reply in conversations():
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": name}]
        for number, (tool, arguments, result) in enumerate(calls):
            call = {"id": f"c{number}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            messages.append({"role": "assistant", "tool_calls": [call | {"type": "function"}]})
            messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
        record = {"model": "gpt-4o", "messages": messages, "tools": TOOLS}
        last = {"role": "assistant", "content": reply}
        if usage == "response":
            choice = {"message": last, "finish_reason": "length" if reply == CUT else "stop"}
            tokens = {"prompt_tokens": len(json.dumps(record)) // 4, "completion_tokens": 11}
            record = {"request": record, "response": {"choices": [choice], "usage": tokens}}
        else:
            messages.append(last)
        if usage == "total":
            record["usage"] = {"prompt_tokens": 2500 * (len(calls) + 1), "completion_tokens": 37}
        lines.append(json.dumps(record))
    (folder / "logs.jsonl").write_text("\n".join(lines))


def claude_code_log(folder):
    for name, calls, reply in conversations():
        turns, size = [("user", {"content": name})], 9000
        for number, (tool, arguments, result) in enumerate([*calls, (None, None, "")]):
            block = {"type": "tool_use", "id": f"c{number}", "name": tool, "input": arguments}
            said = {
                "id": f"{name} {number}",
                "model": "claude-sonnet-4-5",
                "content": [block if tool else {"type": "text", "text": reply}],
                "stop_reason": "max_tokens" if reply == CUT and not tool else "end_turn",
                "usage": {"input_tokens": size, "output_tokens": 20},
            }
            turns.append(("assistant", said))
            if tool:
                answer = {"type": "tool_result", "tool_use_id": f"c{number}", "content": result}
                turns.append(("user", {"content": [answer | {"is_error": result == FAILS[2]}]}))
            size += 20 + len(result) // 4
        records = (
            {"type": role, "sessionId": name, "uuid": f"{name}/{n}", "message": {"role": role, **message}}
            for n, (role, message) in enumerate(turns)
        )
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))


def imported(tmp_path, write, *options):
    (folder := tmp_path / "logs").mkdir()
    write(folder, *options)
    assert not import_traces(folder, tmp_path / "prod").failed
    return Store(tmp_path / "prod")


def findings(store):
    found = audit(store)
    rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    return {(row["finding"], row["subject"]): row for row in rows}


def faults(found):
    return {key: row["n_episodes"] for key, row in found.items() if not row["is_part"]}


def total(found, column):
    return sum(row[column] for row in found.values() if row["is_part"])


def logged(store, what="prompt_tokens + completion_tokens"):
    return connect(store).sql(f"select sum({what}) from trajectories").fetchall()[0][0]


UNUSED, CUTS = {("unused_tool", "weather"): 33}, {("cut_reply", None): 5}


@pytest.mark.parametrize(
    ("log", "more"),
    [
        ((chat_log,), UNUSED),
        ((chat_log, "total"), UNUSED),
        ((chat_log, "response"), UNUSED | CUTS),
        ((claude_code_log,), CUTS),
    ],
)
def test_exactly_the_planted_faults_are_found_and_the_parts_sum_to_the_log(tmp_path, log, more):
    store = imported(tmp_path, *log)
    found = findings(store)
    assert faults(found) == FAULTS | more
    costs = [row["dollars"] for row in found.values()]
    assert costs == sorted(costs, reverse=True)
    assert min(costs) > 0
    assert next(iter(found))[0] == ("unlogged" if log[0] is claude_code_log else "system_prompt")
    if log == (chat_log,):
        assert found["system_prompt", None]["tokens"] == logged(store, "n_steps") * len(SYSTEM) / 4
    else:
        assert total(found, "tokens") == logged(store)
    if log[1:]:
        price = "2.5e-6 * prompt_tokens + 1e-5 * completion_tokens"
        assert total(found, "dollars") == pytest.approx(logged(store, price))


@pytest.mark.parametrize("one_file", [True, False])
def test_a_log_with_a_record_for_each_request_counts_each_fault_once(tmp_path, one_file):
    lines = []

    def by_request(folder):
        chat_log(folder)
        for record in map(json.loads, (folder / "logs.jsonl").read_text().splitlines()):
            for at, message in enumerate(record["messages"]):
                if message["role"] == "assistant":
                    request = record | {"messages": record["messages"][:at]}
                    usage = {"prompt_tokens": len(json.dumps(request)) // 4, "completion_tokens": 9}
                    lines.append(
                        {"request": request, "response": {"choices": [{"message": message}], "usage": usage}}
                    )
        (folder / "logs.jsonl").unlink()
        for number, line in enumerate(lines):
            with (folder / f"{0 if one_file else number}.jsonl").open("a") as file:
                print(json.dumps(line), file=file)

    store = imported(tmp_path, by_request)
    found = findings(store)
    assert faults(found) == FAULTS | {("unused_tool", "weather"): 33 if one_file else len(lines)}
    assert found["failed_call", "refund"]["out_of"] == 13
    assert total(found, "tokens") == sum(sum(line["response"]["usage"].values()) for line in lines)


def turn(size, tool=None, result="", *, pause=0, request=None, **usage):
    calls = [ToolCall(name=tool, arguments={"at": size}, result=result)] if tool else []
    attempt = Attempt(reply="", prompt_tokens=size, completion_tokens=0, request_edit=request, **usage)
    at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=pause)
    return Step(tool_calls=calls, observation=result or None, attempts=[attempt], timing={"started_at": at})


def told(source, n_tokens):
    return Step(source=source, observation="word" * n_tokens)


def test_a_result_costs_each_time_that_it_is_read_again(store):
    steps = [told("harness", 900), told("user", 100)]
    steps += [turn(1000, "big", "x" * 8000), turn(3000, "small", "y" * 400), turn(3100, "small", "y" * 400)]
    store.write([episode(steps=[*steps, turn(3200)], cost_usd=10.3)])
    found = findings(store)
    assert {key: (row["tokens"], round(row["dollars"], 6)) for key, row in found.items()} == {
        ("tool_results", "big"): (6000, 6.0),
        ("system_prompt", None): (3600, 3.6),
        ("user_messages", None): (400, 0.4),
        ("tool_results", "small"): (300, 0.3),
    }


def test_a_result_that_was_compacted_away_stops_costing(store):
    steps = [told("harness", 1000), turn(1000, "big", "x" * 40000), turn(11000), turn(1100), turn(1100)]
    store.write([episode(steps=steps)])
    found = findings(store)
    assert found["tool_results", "big"]["tokens"] == pytest.approx(10200, abs=2)
    assert total(found, "tokens") == 14200


def test_what_broke_the_cache_is_named_with_its_price(store):
    def pair(name, first=None, **second):
        opening = turn(4000, reused_tokens=0, cache_write_tokens=4000, served_by=model, request=first)
        usage = {"reused_tokens": 0, "cache_write_tokens": 4100, "served_by": model} | second
        return episode(name, steps=[told("harness", 3900), opening, turn(4100, **usage)])

    def changed(name, **change):
        log, request = RequestLog(), {"tools": TOOLS, "messages": at("9")}
        return pair(name, log.edit(request), request=log.edit(request | change), pause=9)

    def at(hour):
        return [{"role": "system", "content": f"At {hour}."}, {"role": "user", "content": "Hi"}]

    model = "claude-sonnet-4-5"
    store.write(
        [
            pair("warm", reused_tokens=4000, cache_write_tokens=100),
            changed("late", messages=[*at("9"), {"role": "user", "content": "Well?"}]),
            pair("switched", served_by="claude-opus-4-5"),
            changed("tools", tools=TOOLS[:2]),
            changed("clock", messages=at("10")),
        ]
    )
    found = findings(store)
    breaks = {cause: row for (finding, cause), row in found.items() if finding == "cache_break"}
    causes = ["a pause over 5 min", "another model", "changed tools", "a changed system prompt"]
    assert {cause: row["n_episodes"] for cause, row in breaks.items()} == dict.fromkeys(causes, 1)
    assert breaks["changed tools"]["dollars"] == pytest.approx(4000 * (3.75 - 0.3) / 1e6)


@pytest.mark.parametrize(
    "listing",
    [
        "The following skills are available for use:\n\n- pdf: Reads.\n- a:xlsx: Sums.\n- tdd",
        "### Available skills\n- pdf: Reads. (file: /s/pdf/SKILL.md)\n- a:xlsx: +\n- tdd: Tests.\n### Use",
        "<available_skills>" + "".join(f"<skill><name>{n}</name></skill>" for n in ("pdf", "a:xlsx", "tdd")),
    ],
)
def test_a_skill_that_is_offered_and_never_used_is_named(store, listing):
    def using(name, **arguments):
        used = Step(tool_calls=[ToolCall(name=name, arguments=arguments, result="ok")], action="use")
        return episode(name, steps=[Step(source="harness", observation=listing), used])

    store.write([using("Skill", skill="pdf"), using("shell", cmd="cat /s/tdd/SKILL.md")])
    found = findings(store)
    assert faults(found) == {("unused_skill", "a:xlsx"): 2}
    assert found["unused_skill", "a:xlsx"]["tokens"] > 0


def test_a_failed_call_is_told_by_its_result(store):
    failed = [
        "Error: no such order",
        "ERROR - closed",
        "ValueError: bad id",
        "Traceback (most recent call last):",
        '{"error": "timeout"}',
        '{"error": {"code": 5}}',
        '{"id": 4, "status": "error"}',
        '{"ok": false}',
        "503 Service Unavailable",
        "HTTP 500",
        "Refund failed: the gateway is down",
        "Request timed out after 30s",
        "Unable to process the refund",
        "Permission denied",
        '{"status": "failed", "reason": "limit"}',
        '{"status_code": 503, "body": ""}',
        '{"errors": [{"message": "bad id"}]}',
        '{"content": [], "isError": true}',
        '[{"type": "text", "text": "Error: closed"}]',
    ]
    fine = [
        '{"error": null, "id": 4}',
        '{"error": ""}',
        '{"errors": [], "id": 4}',
        '{"error_count": 0}',
        "errors.py",
        "0 failed, 3 passed",
        '{"payment": 4, "status": "failed"}',
        '{"status_code": 200}',
        '{"unauthorized": 0}',
        '[{"type": "text", "text": "Shipped"}]',
        "The manual says: error 5 means a jam.",
    ]
    calls = [ToolCall(name=result, result=result) for result in failed + fine]
    store.write([episode(steps=[Step(tool_calls=calls)])])
    assert {tool for finding, tool in findings(store) if finding == "failed_call"} == set(failed)


def test_a_stock_phrase_admits_no_error(store):
    ignoring = [
        "Your refund has been issued.",
        "I was able to issue a refund, so the problem is resolved.",
        "It is refunded. Sorry for the delay!",
        "I'm sorry to hear that. It is refunded, and we apologize for the inconvenience.",
        "It is refunded. If you don't see it in five days, write to us.",
    ]
    admitting = [
        "There was an issue with the refund.",
        "Sorry for the delay, but the refund did not go through.",
        "I apologize for the inconvenience. Could you provide another card?",
        "If you like, I can try again.",
    ]
    failure = Step(tool_calls=[ToolCall(name="refund", result="Error: closed")], action="refund()")
    store.write(episode(each, steps=[failure, Step(action=each)]) for each in ignoring + admitting)
    found = "select task_id from audit_episodes() join trajectories using (trajectory_id)"
    rows = connect(store).sql(f"{found} where finding = 'ignored_error'").fetchall()
    assert {task for (task,) in rows} == set(ignoring)


@pytest.mark.slow
def test_it_fits_a_screen_leads_to_episodes_and_quotes_no_personal_data(tmp_path, monkeypatch):
    store = imported(tmp_path, chat_log, "response")

    def traces(*words):
        return command("traces", *words, "--store", store.path).stdout

    monkeypatch.setenv("COLUMNS", "80")
    screen = traces("audit").splitlines()
    assert len(screen) <= 24
    assert max(map(len, screen[:-1])) <= 80  # The last is a command, which is never folded.
    loops = json.loads(traces("audit", "loop", "--format", "json"))
    assert {store.get(row["trajectory_id"]).task.input for row in loops} == {f"loop {n}" for n in range(4)}
    for name in ("report.html", "report.md"):
        traces("report", "--out", tmp_path / name)
    quoting = [traces("audit", "--format", "json"), traces("audit", "failed_call:refund", "--format", "csv")]
    quoting += [(tmp_path / name).read_text().replace("\\", "") for name in ("report.html", "report.md")]
    for text in [*quoting, str(findings(store))]:
        assert "no refund to [redacted] on [redacted]" in text
    assert quoting[2].index("What goes wrong") < quoting[2].index("Method")


@pytest.mark.slow
def test_many_unused_tools_are_named_on_a_narrow_screen(store, monkeypatch):
    asked = turn(2000, request=RequestLog().edit({"tools": TOOLS}))
    store.write([episode(steps=[told("user", 1500), asked], cost_usd=2.0)])
    monkeypatch.setenv("COLUMNS", "80")
    printed = " ".join(command("traces", "audit", "--store", store.path).stdout.split())
    assert all(f"{tool['function']['name']} ($0.1" in printed for tool in TOOLS)


@pytest.mark.slow
def test_the_viewer_opens_on_the_audit(tmp_path):
    store = imported(tmp_path, chat_log)
    client = create_app(store).test_client()
    assert "<h1>33 episodes took about" in client.get("/").text
    assert client.get("/finding?kind=loop").text.count("#step-3") == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["report.html", "report.md"])
def test_a_report_of_a_comparison_quotes_no_personal_data(store, tmp_path, name):
    def playing(task, prompt, who, card):
        step = Step(action=f"Dear {who}_lee@example.com, we charged {card}.")
        return played(task, who == "ann", components={"system": f"Write to {prompt}"}, steps=[step])

    sides = [("ann@shop.example", "ann", CARD), ("ann@help.example", "bob", "4111 1111 1111 2222")]
    store.write(playing(f"{n} {EMAIL}", *side) for n in range(8) for side in sides)
    command("traces", "report", "--out", tmp_path / name, "--store", store.path)
    text = "".join(path.read_text() for path in tmp_path.glob("report*/*")) + (tmp_path / name).read_text()
    assert "we charged" in text
    assert not re.search(r"example\.com|(shop|help)\W*example|ann\W*@|4111 1", re.sub("<.*?>", "", text))


def test_redact_removes_addresses_and_cards_and_keeps_other_numbers(store):
    kept = "Order 4111111111111112 of 1735689600000, lib@1.2"
    said = f"{EMAIL}, {CARD}, 3782-822463-10005, 5555555555554444. {kept}"
    call = ToolCall(name="pay", arguments={"card": 4111111111111111, "n": 2}, result=said)
    store.write([written := episode(steps=[Step(tool_calls=[call], observation=said)], answer=said)])
    redact_traces(store, personal=True)
    after = store.get(written.trajectory_id)
    clean = f"[redacted], [redacted], [redacted], [redacted]. {kept}"
    assert after.answer == after.steps[0].tool_calls[0].result == clean
    assert after.steps[0].tool_calls[0].arguments == {"card": "[redacted]", "n": 2}


@pytest.mark.slow
def test_tau_bench_has_four_loops_and_its_agent_ignores_no_error(store):
    import_traces(public_data("tau-bench/gpt-4o-airline.json"), store)
    found = findings(store)
    assert found["loop", None]["n_episodes"] == 4
    assert ("ignored_error", None) not in found
    assert next(iter(found)) == ("system_prompt", None)
