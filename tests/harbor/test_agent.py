"""Harbor's own command and trial runner drive our agent, and we read the job folders."""

import importlib
import json
import os
import subprocess

import pytest
from mock_server import chunks, native, refusal, serving
from support import BIN, command, printed_rows, rows

pytestmark = pytest.mark.integration


def harbor_run(tasks, model, *options):
    home = tasks.parent
    arguments = ["--agent", "whyloop.runners.harbor:Agent", "--env", "whyloop.runners.harbor:Bubblewrap"]
    arguments += ["--path", tasks, "--model", model, "--jobs-dir", home / "jobs", "--ak", "native_tools=on"]
    arguments += ["--skip-model-parsing-and-provider-mapping"]
    offline = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HOME": str(home)}
    done = subprocess.run(
        [BIN / "harbor", "run", *arguments, *options],
        env=os.environ | offline,
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return home / "jobs"


def calling(text):
    return chunks(native("shell", json.dumps({"command": text})))


def test_a_job_is_imported_with_its_rewards_steps_and_endings(tasks, store):
    from harbor.utils.trajectory_validator import TrajectoryValidator

    def answer(body):
        task, turns = body["messages"][1]["content"], body["messages"][2:]
        if "server.log" in task:
            return chunks("It is 3.") if turns else calling("echo 3 | tee errors.txt")
        return calling("ls") if "total.sh" in task else refusal(500, "The server fell over.")

    with serving(answer) as server:
        jobs = harbor_run(tasks, server.chat, "--ak", "max_steps=3", "--ak", "retries=0", "-k", "2")
    assert len({body["seed"] for body in server.requests if len(body["messages"]) == 2}) == 6
    files = list(jobs.glob("*/*/agent/trajectory.json"))
    assert len(files) == 6 and all(TrajectoryValidator().validate(file) for file in files)

    command("traces", "import", *jobs.iterdir(), "--store", store.path)
    found = "task_id, end_reason, solved, answer, prompt_tokens, count(*)"
    assert rows(store, f"select {found} from trajectories group by all order by 1") == [
        ("count-errors", "finished", True, "It is 3.", 20, 2),
        ("fix-script", "step_limit", False, None, 30, 2),
        ("tidy-folder", "error", None, None, None, 2),
    ]
    assert rows(store, "select distinct name, result from tool_calls order by 2") == [
        ("shell", "3"),
        ("shell", "total.sh"),
    ]
    assert rows(store, "select distinct module_id from steps where source = 'model'") == [("react",)]


def test_harbors_timeout_keeps_the_steps_and_two_jobs_give_an_attribution(tasks, store):
    def answer(body):
        if len(body["messages"]) == 2:
            return calling("echo 3")
        seen = body["messages"][3]["content"]
        if len(body["messages"]) == 4:
            return calling("echo 3 >errors.txt" if seen == "3" else "sleep 600")
        return chunks("Done.")

    with serving(answer) as server:
        task = tasks / "count-errors"
        harbor_run(task, server.chat, "--ak", "scratchpad=on")
        jobs = harbor_run(task, server.chat, "--ak", "scratchpad=off", "--agent-timeout-multiplier", "0.04")
    command("traces", "import", *jobs.iterdir(), "--store", store.path)
    endings = rows(store, "select end_reason, n_steps from trajectories order by 1")
    assert endings == [("budget", 2), ("finished", 3)]
    effects = printed_rows("traces", "attribute", "--store", store.path)
    assert {(each["factor"], each["level"], each["effect"], each["basis"]) for each in effects} == {
        ("scratchpad", "on", 1, "confounded"),
        ("agent_timeout_multiplier", "0.04", -1, "confounded"),
    }


def test_a_wrong_option_is_refused_before_any_sandbox_starts(tasks):
    from whyloop.runners.harbor import Agent

    with pytest.raises(ValueError, match="Did you mean 'scratchpad'"):
        Agent.preflight({"scratchpd": "off"})
    with pytest.raises(ValueError, match="Unknown scaffold"):
        Agent.preflight({"scaffold": "none"})


def test_importing_the_agent_turns_telemetry_off(tasks, monkeypatch):
    monkeypatch.delenv("HARBOR_TELEMETRY", raising=False)
    importlib.reload(importlib.import_module("whyloop.runners.harbor"))
    assert os.environ["HARBOR_TELEMETRY"] == "0"
