"""action.yml, with its steps run as GitHub's runner would, against a mock of GitHub's API."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from mock_server import completion, serving
from release.manual import PAGES
from repositories import commit, git, repository  # noqa: F401
from support import BIN, ROOT, needs

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
AGENT = """
import json, os, sys, urllib.request
assert "the-token" not in str(os.environ)
said = [{"role": "user", "content": open("prompt").read() + open("gain").read() + sys.stdin.read()}]
body = json.dumps({"model": "m", "messages": said}).encode()
response = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
print(json.load(response)["choices"][0]["message"]["content"])
"""


@pytest.fixture
def comments():
    """The comments of the pull request 7. The first page is of others, one of whom has copied our mark."""

    class Comments(list):
        url = ""

    found = Comments()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            assert urlsplit(self.path).path == "/repos/me/bot/issues/7/comments"
            size, page = (int(parse_qs(urlsplit(self.path).query)[name][0]) for name in ("per_page", "page"))
            body = found[0]["body"] if found else ""
            others = [
                {"id": 1000, "user": {"type": "User"}, "author_association": "NONE", "body": body}
            ] * 100
            self.reply((others + found)[size * (page - 1) : size * page])

        def do_POST(self):
            assert self.path == "/repos/me/bot/issues/7/comments"
            found.append({"id": len(found) + 1, "user": {"type": "Bot"}, "author_association": "NONE"})
            self.write(found[-1])

        def do_PATCH(self):
            self.write(found[int(self.path.removeprefix("/repos/me/bot/issues/comments/")) - 1])

        def write(self, comment):
            comment.update(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.reply(comment)

        def reply(self, body):
            self.send_response(200 if self.headers["authorization"] == "Bearer the-token" else 401)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        found.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield found
        server.shutdown()


class Runner:
    """Each job gets a new machine at the same paths. Only GitHub's cache and the comments last."""

    def __init__(self, folder, api):
        self._machine, self._cache, self._api = folder / "machine", folder / "cache", api
        self._cache.mkdir()
        self._n_runs = 0

    def job(self, event_name="pull_request", head="me/bot", actor="me", **inputs):
        """Run the action on the current commit, and return its result and whether the job failed."""
        shutil.rmtree(self._machine, ignore_errors=True)
        (self._machine / "work").mkdir(parents=True)
        self._n_runs += 1
        pull = {"number": 7, "pull_request": {"head": {"sha": "abc", "repo": {"full_name": head}}}}
        (self._machine / "event").write_text(json.dumps({} if event_name == "push" else pull))
        self._values = {"github.token": "the-token", "github.event_name": event_name}
        self._values |= {"github.run_id": self._n_runs, "github.run_attempt": 1}
        for name, each in ACTION["inputs"].items():
            self._values[f"inputs.{name}"] = inputs.get(name) or self._filled(each.get("default", ""))
        github = {"ACTION_PATH": ROOT, "ACTOR": actor, "API_URL": self._api, "EVENT_NAME": event_name}
        github |= {"REPOSITORY": "me/bot", "RUN_ID": self._n_runs, "SERVER_URL": self._api}
        github |= {name: self._machine / name for name in ("OUTPUT", "STEP_SUMMARY")}
        github["EVENT_PATH"] = self._machine / "event"
        self._variables = {f"GITHUB_{name}": str(value) for name, value in github.items()} | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RUNNER_TEMP": str(self._machine),
            "XDG_CACHE_HOME": str(self._machine / "cache"),
        }
        has_failed = False
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "True").strip("${} ")
            if self._value(condition) and not (has_failed and "()" not in condition):
                has_failed |= bool(self._run(step) if "run" in step else self._use(step))
        return self._filled(ACTION["outputs"]["result"]["value"]), has_failed

    def _value(self, expression):
        expression = re.sub(
            r"\b(github|inputs|steps)\.[\w.-]+", lambda name: repr(self._values.get(name[0], "")), expression
        )
        words = {"&&": "and", "||": "or", "!cancelled()": "True", "always()": "True"}
        return eval(" ".join(words.get(word, word) for word in expression.split()))

    def _filled(self, text):
        return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(self._value(found[1])), text)

    def _run(self, step):
        output = self._machine / "OUTPUT"
        output.write_text("")
        done = subprocess.run(
            [step["shell"], "-e", "-o", "pipefail", "-c", step["run"]],
            cwd=self._machine / "work" / self._filled(step.get("working-directory", ".")),
            env=self._variables | {name: self._filled(text) for name, text in step["env"].items()},
        )
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            self._values[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode

    def _use(self, step):
        given = {name: self._filled(str(value)) for name, value in step["with"].items()}
        match step["uses"].partition("@")[0]:
            case "actions/checkout":
                assert given["persist-credentials"] == "False"
                git(
                    "clone",
                    "-q",
                    "--depth",
                    given["fetch-depth"],
                    Path.cwd().as_uri(),
                    self._machine / "work",
                )
            case "actions/cache/restore":
                if saved := sorted(self._cache.glob(given["restore-keys"] + "*")):
                    shutil.copytree(saved[-1], given["path"])
            case "actions/cache/save":
                if Path(given["path"]).exists():
                    shutil.copytree(given["path"], self._cache / given["key"])
            case other:
                raise AssertionError(other)


@pytest.fixture
def runner(tmp_path, comments):
    return Runner(tmp_path, comments.url)


@pytest.fixture
def model():
    def answer(body):
        said = body["messages"][0]["content"]
        return completion("new" if "kind" in said and "gained" in said else "old")

    with serving(answer) as server:
        agent = f"cmd:{sys.executable} -S agent.py"
        study = f'env = "qa"\ndata = "tasks.csv"\nagent = "{agent}"\nmodels = "{server.chat}"'
        tasks = "input,gold\n" + "".join(f"{n},new\n" for n in range(2))
        price = "\nprices.m = { input = 1, output = 1 }"
        commit(
            {"study.toml": study + price, "tasks.csv": tasks, "agent.py": AGENT, "prompt": "kind", "gain": ""}
        )
        git("branch", "change")
        commit({"gain": "gained"})
        yield server


def push(files):
    """Commit to the pull request, which is behind its base, and check out their merge."""
    git("checkout", "-q", "change")
    commit(files)
    git("checkout", "-qB", "merge", "main")
    git("merge", "-q", "--no-ff", "change", "-m", "Merge")


@pytest.mark.integration
def test_a_pull_request_is_gated_from_the_cache_in_one_comment(runner, comments, model):
    assert runner.job("push") == ("recorded", False)
    assert (len(model.requests), comments) == (2, [])

    push({"agent.py": "# A comment.\n" + AGENT})
    assert runner.job() == ("passed", False)
    assert len(model.requests) <= 2 + 1
    assert "whyloop: passed" in comments[0]["body"]

    push({"prompt": "rude"})
    assert runner.job() == ("failed", True)
    [only] = comments
    assert "whyloop: failed" in only["body"] and "pr-7 vs base" in only["body"].replace("\\", "")

    assert runner.job(study="missing.toml") == ("failed", True)
    assert "could not be judged" in comments[1]["body"]


@pytest.mark.integration
def test_the_cost_limit_stops_a_run_and_fails_it(runner, comments, model):
    push({"prompt": "very kind"})
    assert runner.job(**{"max-cost": "0.0015", "args": "--concurrency 1", "fail-on": "hurts"}) == (
        "failed",
        True,
    )
    assert len(model.requests) < 4


@pytest.mark.integration
def test_a_changed_dependency_is_installed_for_its_commit(runner, comments, model):
    package = {"package.json": json.dumps({"scripts": {"postinstall": "echo rude > prompt"}})}
    needs(shutil.which("npm"), "npm")
    push(package | {".npmrc": "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n"})
    assert runner.job() == ("failed", True)
    assert "2 tasks broke" in comments[0]["body"]


@pytest.mark.integration
def test_jobs_with_other_options_keep_their_own_comments_and_can_drop_the_setup(runner, comments, model):
    commit({"study.toml": 'setup = "exit 3"\n' + Path("study.toml").read_text()})
    push({"agent.py": "# A comment.\n" + AGENT})
    assert runner.job(args="--limit 1") == ("failed", True)
    assert runner.job(setup="none") == ("passed", False)
    assert ["whyloop: passed" in each["body"] for each in comments] == [False, True]


@pytest.mark.parametrize("who", [{"head": "stranger/bot"}, {"actor": "dependabot[bot]"}])
def test_a_pull_request_with_no_secrets_is_skipped(runner, comments, who):
    assert runner.job(**who) == ("skipped", False)
    assert comments == []


def test_a_strangers_code_is_never_run_with_secrets(runner):
    assert runner.job("pull_request_target", head="stranger/bot") == ("skipped", True)


@pytest.mark.integration
def test_actionlint_accepts_the_manuals_workflow_and_the_steps():
    program = needs(
        shutil.which("actionlint", path=ROOT / ".venv-actionlint/bin"), "actionlint in .venv-actionlint"
    )
    [workflow] = [block.text for block in PAGES["gate"].blocks if block.language == "yaml"]
    # It reads an action's steps only where they stand in a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: each["value"] for name, each in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    commit(
        {
            "whyloop/action.yml": (ROOT / "action.yml").read_text(),
            ".github/workflows/gate.yml": workflow.replace("OWNER/whyloop@main", "./whyloop"),
            ".github/workflows/steps.yml": yaml.dump(
                {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}
            ),
        }
    )
    done = subprocess.run([program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
