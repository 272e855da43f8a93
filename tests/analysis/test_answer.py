"""The answer, as a reader gets it from the commands and from Python."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import pytest
from desk import Desk
from support import BIN, ROOT, command, episode

from whyloop.analysis import attribute, connect, gate
from whyloop.analysis.arms import ArmNames
from whyloop.analysis.attribution.prose import rate
from whyloop.runners import Study, run
from whyloop.runners.models.scripted import Scripted
from whyloop.traces import Store, UserError

OLD, NEW = {"scaffold": "old"}, {"scaffold": "new"}


def flat(text):
    return " ".join(str(text).split())


def outcomes(old, new, **columns):
    tasks = [*range(len(old)), *range(len(new))]
    prompts = ["old"] * len(old) + ["new"] * len(new)
    return pd.DataFrame({"task_id": tasks, "prompt": prompts, "solved": old + new, **columns})


@pytest.fixture(scope="module")
def worse(tmp_path_factory, play):
    store = Store(tmp_path_factory.mktemp("worse"))
    store.write(
        play([1] * 36 + [0] * 4, arm=OLD, prompt_tokens=2000, completion_tokens=0)
        + play([1] * 24 + [0] * 16, arm=NEW, prompt_tokens=100, completion_tokens=0)
    )
    return store


def test_the_answer_has_the_change_its_size_its_interval_its_cost_and_a_next_step(traces, worse):
    paragraph, picture, *_, step = traces(worse, "attribute", "--baseline", "old").split("\n\n")
    assert flat(paragraph) == (
        "Going from old to new goes with a fall of 30 points in the solve rate, from 90% to 60% (95% "
        "interval 13 to 44 points, on 40 tasks). With that change an episode costs 100 tokens instead of "
        "2,000 (-95%)."
    )
    [_, row] = picture.splitlines()
    assert row.startswith("  new vs old  -30 points (-44 to -13)") and row.endswith("hurts")
    assert step.startswith("Next: stay with old.")
    suggested = shlex.split(step.splitlines()[-1])
    assert suggested[-2:] == ["--store", str(worse.path)]
    assert traces(worse, *suggested[1:-2]).count(" lost ") == 12


@pytest.mark.slow
def test_every_reader_gets_the_same_paragraph(traces, worse, tmp_path):
    paragraph = attribute(worse, baseline="old").answer
    traces(worse, "report", "--baseline", "old", "--out", tmp_path / "report.md")
    comment = traces(worse, "attribute", "--baseline", "old", "--format", "comment")
    for text in (comment, (tmp_path / "report.md").read_text()):
        assert paragraph in flat(text.replace("\\", "").replace("**", ""))


@pytest.mark.slow
def test_a_saving_is_a_percentage_and_comes_with_what_it_does_to_the_solve_rate(worse):
    printed = flat(attribute(worse, baseline="old", metric="tokens"))
    assert "a fall of 95% in the tokens per episode" in printed and "95% cheaper (" in printed
    assert "The solve rate goes from 90% to 60%." in printed


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0%"), (0.002, "0.2%"), (0.623, "62%"), (0.9996, "99.96%"), (1, "100%")]
)
def test_a_rate_is_all_or_none_only_if_it_is(share, text):
    assert rate(share) == text


@pytest.mark.slow
def test_a_grid_lists_each_factor_once_and_answers_model_or_loop():
    result = attribute(ROOT / "examples/results/stockroom")
    assert result.answer.startswith("Turning constrain on raises the solve rate by 23 points, averaged over")
    assert "explains 98% of the spread in solve rates (94% to 100%) and the model 0.4%" in result.answer
    printed = str(result)
    assert printed.count("\n  regenerate") == 1 and "+0.1 points (-0.2 to +0.3)" in printed
    assert "Shapley" not in printed and " x " not in printed
    details = flat(result.details)
    assert "its Shapley value" in details and "p is 0.10, and a verdict needs under 0.05" in details


@pytest.mark.slow
def test_a_factor_of_several_levels_is_no_share_of_a_gap_that_no_arm_has(store, play):
    store.write(
        each
        for prompt, solved in [("a", 10), ("b", 36), ("c", 4)]
        for hint in ("off", "on")
        for each in play(
            [1] * solved + [0] * (40 - solved), arm={"components": {"prompt": prompt, "hint": hint}}
        )
    )
    printed = flat(attribute(store))
    assert printed.startswith("Changing prompt from a to b goes with a rise of 65 points")
    assert "together" not in printed and "Next: use prompt=b." in printed


@pytest.mark.slow
def test_an_edited_files_old_text_is_left_out_or_called_that(store, tmp_path):
    def play(*files):
        model = Scripted(lambda request: "done" if "careful" in json.dumps(request.as_json()) else "no")
        run(Study(env=Desk(tasks=8), models=[model], folder=tmp_path, vary={"system": files}), store)

    (tmp_path / "old.md").write_text("Be quick.")
    for text in ("Be careful.", "Be brief."):
        (tmp_path / "new.md").write_text(text)
        play("@new.md")
    assert "(before its edit) to new.md " in attribute(store).answer
    play("@old.md", "@new.md")
    result = attribute(store, baseline="old.md")
    assert result.select("level, effect").fetchall() == [("new.md", 0)]
    assert "new.md@" not in str(result) and "from before an edit" in flat(result)
    names = sorted(arm["name"] for arm in ArmNames(connect(store)).arms)
    earlier = names[1].removeprefix("system=")
    assert names == ["system=new.md", f"system={earlier}", "system=old.md"] and earlier.startswith("new.md@")
    assert attribute(store, baseline=earlier).select("effect").fetchall() == [(-1,), (-1,)]


@pytest.mark.slow
def test_arms_are_named_by_what_differs_and_not_by_their_paths(traces, store, play):
    for script, tokens in [("quick.py", 10), ("slow.py", 90)]:
        arm = {"strategy": f"cmd:/opt/env/bin/python {script}", "scaffold": "default"}
        store.write(play([1, tokens > 10], arm=arm, prompt_tokens=tokens, completion_tokens=0))
    printed = flat(traces(store, "attribute", "--metric", "tokens", "--details"))
    assert "python quick.py solves 50% for 10 tokens; python slow.py solves 100% for 90 tokens." in printed
    by_arm = attribute(store, "arm", baseline="python slow.py").answer
    assert "going from “python slow.py” to “python quick.py”" in by_arm
    assert "/opt" not in printed + traces(store, "rates") + traces(store, "ls")


@pytest.mark.slow
def test_two_long_prompts_are_named_by_where_they_differ(store, play):
    for word in ("after", "before"):
        prompt = f"You are a careful clerk, who answers in one line.\nCheck {word} you answer."
        store.write(play([1], arm={"components": {"system": prompt}}))
    assert "system from “…after you answer.” to “…before you answer.”" in attribute(store).answer


@pytest.mark.slow
def test_a_result_keeps_its_rows_when_its_files_are_gone(store, play):
    store.write(play([0] * 8, arm=OLD))
    store.write(play([1] * 8, arm=NEW))
    result = attribute(store, baseline="old")
    shutil.rmtree(store.path)
    assert "Call attribute again" in repr(result) and result.df().verdict.tolist() == ["helps"]


@pytest.mark.slow
def test_a_table_of_outcomes_has_no_kinds_of_failure_to_tell(traces, worse):
    printed = flat(traces(worse, "attribute", "--why"))
    assert "The kinds of these failures are unknown" in printed and "other" not in printed.split()


@pytest.mark.slow
def test_logs_with_no_scores_are_sent_to_the_audit(store):
    store.write([episode(solved=None)])
    said = command("traces", "rates", "--view", "failure_kinds", "--store", store.path).stderr
    assert "has a score" in said and "traces audit" in said


@pytest.mark.slow
def test_one_arm_gets_its_solve_rate(store, play):
    store.write(play([1] * 6 + [0] * 4))
    assert attribute(store).answer.startswith("The agent solves 60% of 10 tasks (95% interval 31% to 83%).")


@pytest.mark.slow
def test_a_gate_is_an_assertion():
    assert gate(outcomes([1] * 80, [1] * 80), "prompt", baseline="old").answer.startswith(
        "Passed: changing prompt from old to new does not lower the solve rate by more than 5 points"
    )
    with pytest.raises(AssertionError, match=r"^Failed: changing prompt from old to new may lower"):
        gate(outcomes([1] * 6, [1] * 6), "prompt", baseline="old")
    with pytest.raises(AssertionError, match=r"^Failed: there is no pair to judge"):
        gate(outcomes([1] * 6, []), "prompt")
    with pytest.raises(UserError, match="every change would pass"):
        gate(outcomes([1], [1]), "prompt", fail_on=[])


@pytest.mark.slow
def test_pytest_shows_the_answer_and_the_users_own_line(worse, tmp_path):
    (tmp_path / "test_prompt.py").write_text(
        f"from whyloop.analysis import gate\ndef test_it():\n    gate({str(worse.path)!r}, baseline='old')\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "relations.py" not in done.stdout
    assert "AssertionError: Failed: going from old to new goes with a fall of 30 points" in done.stdout


@pytest.mark.slow
def test_a_run_ends_with_the_command_for_its_answer_or_in_a_terminal_with_the_answer(tmp_path):
    pty = pytest.importorskip("pty")
    (tmp_path / "mine.py").write_text("def model():\n    return lambda request: 'Done.'\n")
    arguments = ["run", "tools", "--model", "py:mine:model", "--limit", "3", "--vary", "rescue"]
    last_line = command("runners", *arguments, cwd=tmp_path).stderr.splitlines()[-1]
    assert last_line == "For the answer: traces attribute --factor rescue --study tools"
    answer = command(*shlex.split(last_line.partition(": ")[2]), cwd=tmp_path).stdout
    assert answer.startswith("Turning rescue on was not tested")
    reader, terminal = pty.openpty()
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": terminal, "text": True}
    with subprocess.Popen([BIN / "runners", *arguments], **options) as process:
        os.close(terminal)
        # The progress bar would block once a terminal that nobody reads is full.
        with suppress(OSError), os.fdopen(reader, "rb") as screen:
            screen.read()
        printed = process.stdout.read()
    assert printed.strip() == answer.strip()


@pytest.mark.parametrize(
    ("program", "name", "first"), [("runners", "run", "--data"), ("traces", "attribute", "--factor")]
)
def test_help_shows_the_common_options_first(program, name, first):
    lines = command(program, name, "--help").stdout.splitlines()
    at = next(number for number, line in enumerate(lines) if line.startswith("  --"))
    assert lines[at - 1] == "Common options:" and lines[at].split()[0] == first


@pytest.mark.integration
def test_a_notebook_shows_the_sentence_and_the_plot_and_gives_a_data_frame(worse, tmp_path, monkeypatch):
    from jupyter_client.manager import KernelManager

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    kernel = KernelManager(transport="ipc")
    kernel.start_kernel()
    client = kernel.client()

    def cell(code):
        messages = []
        client.execute_interactive(code, output_hook=messages.append, timeout=300)
        [output] = [each["content"] for each in messages if each["msg_type"] in ("execute_result", "error")]
        return output

    try:
        client.start_channels()
        client.wait_for_ready(timeout=300)
        opening = f"from whyloop.analysis import attribute, gate\nstore = {str(worse.path)!r}\n"
        shown = cell(f"{opening}result = attribute(store, baseline='old')\nresult")["data"]
        sentence = "Going from old to new goes with a fall of 30 points in the solve rate"
        assert sentence in shown["text/html"] and "data:image/svg+xml" in shown["text/html"]
        assert shown["text/plain"].startswith(sentence)
        assert cell("result.df().effect.tolist()")["data"]["text/plain"] == "[-0.3]"
        assert "<table" in cell("result.df()")["data"]["text/html"]
        failure = cell("gate(store, baseline='old')")
        assert failure["ename"] == "AssertionError" and failure["evalue"].startswith("Failed: going from old")
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
