"""Have other people's programs write their logs into `logs`, with a scripted model on loopback.

Each function returns what the server counted, or what the program reported.
"""

import json
import os
import subprocess
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from mock_server import refusal, serving
from outside.speaking import respond, results_in
from support import ROOT, needs

HERE = Path(__file__).parent
NODE = ROOT / ".venv-node" / "node_modules" / ".bin"
PROMPTFOO = ROOT / ".venv-promptfoo" / "node_modules" / ".bin" / "promptfoo"
PYTHON = ROOT / ".venv-evals" / "bin"
QUIET = dict.fromkeys(
    (
        *(
            "DO_NOT_TRACK",
            "DISABLE_TELEMETRY",
            "DISABLE_AUTOUPDATER",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        ),
        "PROMPTFOO_DISABLE_TELEMETRY",
        "PROMPTFOO_DISABLE_UPDATE",
        "PROMPTFOO_DISABLE_SHARING",
        "HF_HUB_OFFLINE",
        "HF_DATASETS_OFFLINE",
        "HF_HUB_DISABLE_TELEMETRY",
        "MSWEA_CONFIGURED",
    ),
    "1",
) | {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
}


@contextmanager
def model(say):
    """It gives each reply an id of its own, as a provider does."""
    counted, numbers = Counter(), count(1)

    def answer(body):
        if "count_tokens" in server.paths[-1]:
            return refusal(404, "Not here.")
        said, number = say(body), next(numbers)
        tokens = 100 + number, 3 + number
        counted.update(turns=1, calls=int(not isinstance(said, str)), read=tokens[0], wrote=tokens[1])
        text = json.dumps(respond(body, said, tokens))
        for start in ('"msg_', '"resp_', '"chatcmpl-', '"call_', '"fc_call_'):
            for digit in "0123":
                text = text.replace(f'{start}{digit}"', f'{start}{number}x"')
        return json.loads(text)

    with serving(answer) as server:
        server.counted = counted
        yield server


def start(server, program, *words, code=0, **variables):
    """Whatever it tries to send elsewhere goes to our server, which refuses it."""
    needs(program.exists(), f"{program.name} in {program.parent}, where .ci/run installs it")
    root = server.url.removesuffix("/v1")
    variables |= dict.fromkeys(["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"], root)
    variables |= {
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "PATH": os.environ["PATH"],
        "HOME": str(Path.cwd()),
    }
    variables |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": root}
    done = subprocess.run(
        [program, *map(str, words)],
        env=QUIET | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def _asked(body):
    """With `max_tokens`, the scripted model would take a chat completion for a request of Messages."""
    body.pop("max_tokens", None)
    return body["messages"][-1]["content"]


def claude_code():
    """It hands one search to a sub-agent."""

    def say(body):
        if "Find the notes." in json.dumps(body["messages"][0]):
            return (
                "Found them."
                if results_in(body)
                else ("Read", {"file_path": str(Path("notes.txt").absolute())})
            )
        handed = {"description": "Look", "prompt": "Find the notes.", "subagent_type": "general-purpose"}
        return "done" if results_in(body) else ("Agent", handed | {"run_in_background": False})

    Path("notes.txt").write_text("Some notes.")
    with model(say) as server:
        start(
            server,
            NODE / "claude",
            "-p",
            "Say done.",
            "--model",
            "small",
            CLAUDE_CONFIG_DIR=str(Path("claude").absolute()),
        )
    Path("claude/projects").rename("logs")
    return server.counted


def codex():
    with model(
        lambda body: "done" if results_in(body) else ("exec_command", {"cmd": "echo hello"})
    ) as server:
        Path("codex").mkdir()
        Path("codex/config.toml").write_text(f"""
            model = "small"
            model_provider = "ours"
            model_reasoning_effort = "low"
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            model_providers.ours = {{ name = "ours", base_url = "{server.url}", wire_api = "responses" }}
        """)
        start(
            server,
            NODE / "codex",
            "exec",
            "--skip-git-repo-check",
            "Say done.",
            CODEX_HOME=str(Path("codex").absolute()),
        )
    Path("codex/sessions").rename("logs")
    return server.counted


def openhands():
    def say(body):
        return ("finish", {"message": "done"}) if results_in(body) else ("think", {"thought": "Soon."})

    with model(say) as server:
        printed = start(server, PYTHON / "python", HERE / "peers" / "use_openhands.py", server.url)
    assert json.loads(printed.splitlines()[-1]) == [server.counted["read"], server.counted["wrote"]]
    return server.counted


def mini_swe_agent(*words):
    """Its first reply has no call, which it rejects."""

    def say(body):
        last = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" if results_in(body) else "echo hello"
        return ("bash", {"command": last}) if len(server.requests) > 1 else "Let me think."

    with model(say) as server:
        flags = [
            "-m",
            "openai/small",
            "-t",
            "Say done.",
            "-y",
            "--exit-immediately",
            "-o",
            "logs/t.traj.json",
            *words,
        ]
        start(server, ROOT / ".venv-agents/bin/mini", *flags, OPENAI_API_BASE=server.url)
    return server.counted


def promptfoo():
    """Two prompts on three tests. Return its own counts of passes, and of failures."""
    with model(lambda body: "yes" if "Agree" in _asked(body) else "no") as server:
        provider = {"id": "openai:chat:small", "config": {"apiBaseUrl": server.url, "temperature": 0.5}}
        wanted = enumerate(["yes", "yes", "no"])
        tests = [{"vars": {"q": str(n)}, "assert": [{"type": "equals", "value": each}]} for n, each in wanted]
        config = {"prompts": ["Agree: {{q}}", "Differ: {{q}}"], "providers": [provider], "tests": tests}
        Path("config.json").write_text(json.dumps(config))
        Path("logs").mkdir()
        start(
            server,
            PROMPTFOO,
            "eval",
            "-c",
            "config.json",
            "-o",
            "logs/out.json",
            "--no-cache",
            code=100,
        )
    stats = json.loads(Path("logs/out.json").read_text())["results"]["stats"]
    return stats["successes"], stats["failures"], stats["tokenUsage"]["prompt"]


def lm_eval():
    """A task with two filters. Return the rate that it reports for each."""
    Path("sums.jsonl").write_text("".join(json.dumps({"q": f"{n}+0", "a": str(n)}) + "\n" for n in range(4)))
    last_number = [
        {"function": "regex", "regex_pattern": r"(\d+)", "group_select": -1},
        {"function": "take_first"},
    ]
    task = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "sums.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{q}}",
        "doc_to_target": "{{a}}",
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        "filter_list": [
            {"name": "strict", "filter": [{"function": "take_first"}]},
            {"name": "flexible", "filter": last_number},
        ],
    }
    Path("tasks").mkdir()
    Path("tasks/sums.yaml").write_text(json.dumps(task))
    replies = {"0": "0", "1": "It is 1", "2": "It is 2", "3": "4"}
    with model(lambda body: replies[_asked(body)[0]]) as server:
        served = f"model=small,base_url={server.url}/chat/completions,tokenizer_backend=None"
        flags = ["--model", "local-chat-completions", "--model_args", served, "--apply_chat_template"]
        flags += ["--tasks", "sums", "--include_path", "tasks", "--log_samples", "--output_path", "logs"]
        start(server, PYTHON / "lm_eval", *flags)
    [results] = Path("logs").rglob("results_*.json")
    rates = json.loads(results.read_text())["results"]["sums"]
    return {name: rates[f"exact_match,{name}"] for name in ("strict", "flexible")}
