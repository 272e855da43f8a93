"""What is committed, installed as users install it: in new environments, far from this checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zipfile import ZipFile

import pytest
from mock_server import chunks, serving
from release.manual import PAGES
from release.reader import Reader
from release.stand_ins import follow_readme
from support import ROOT, needs

pytestmark = pytest.mark.integration

# Those that are quick to install. .ci/run holds the others to their lower bounds.
LIGHT_EXTRAS = ["anthropic", "gepa", "hub", "mcp", "openai"]
TEST_TOOLS = ["pytest", "hypothesis"]

# Between them, these reach every core dependency.
CORE_TESTS = [
    "analysis/test_commands.py",
    "formats/test_tables.py",
    "runners/test_loop.py",
    "runners/test_tool_calls.py",
    "store/test_round_trip.py",
    "tools/test_functions.py",
    "viewer/test_viewer.py",
]
EXTRA_TESTS = [
    "formats/test_recorder.py",
    "reflection/test_improve.py::test_gepa_is_shown_why_episodes_fail_and_a_useless_edit_is_dropped",
    "runners/test_providers.py",
    "runners/test_quirks.py",
    "runners/test_servers.py",
    "tools/test_mcp.py",
]
NEWEST_PYTHON_TESTS = ["formats/test_tables.py", "runners/test_loop.py", "tools/test_functions.py"]

TYPED_PROGRAM = """
from whyloop.analysis import attribute
from whyloop.runners import Study, run
from whyloop.schema import Score
from whyloop.traces import Store

reveal_type(attribute(Store("here")))
reveal_type(run(Study.load("graph"), Store("here")).played)
reveal_type(Score(scorer="mine").solved)
"""


def shell(*words, code=0, **options):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def uv(*words):
    return shell(sys.executable, "-m", "uv", "--no-python-downloads", *words)


class Installation:
    def __init__(self, prefix):
        self.prefix, self.python = prefix, prefix / "bin" / "python"

    @classmethod
    def with_torch(cls, prefix, python, torch):
        """PyPI's torch brings gigabytes of CUDA, and conda-forge has a build without."""
        micromamba = needs(shutil.which("micromamba"), "micromamba")
        packages = [f"python={python}", f"pytorch{torch}=cpu_generic*", "pip"]
        shell(micromamba, "create", "-y", "--no-pyc", "-c", "conda-forge", "-p", prefix, *packages)
        return cls(prefix)

    def add(self, *requirements):
        uv("pip", "install", "--python", self.python, *requirements)

    def pip_install(self, requirement):
        """The constraint makes pip fail sooner than replace torch."""
        torch = self.run("python", "-c", "import importlib.metadata as m; print(m.version('torch'))").stdout
        constraint = self.prefix / "constraint.txt"
        constraint.write_text(f"torch=={torch}")
        self.run("python", "-m", "pip", "install", "--no-compile", "--constraint", constraint, requirement)

    def run(self, program, *words, **options):
        return shell(self.prefix / "bin" / program, *words, **options)

    def verdicts(self, *flags):
        effects = json.loads(self.run("traces", "attribute", *flags, "--format", "json").stdout)
        return {effect["level"]: effect["verdict"] for effect in effects}

    def report(self):
        self.run("traces", "report", "--out", "report.html")
        return Path("report.html").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _empty_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    yield folder
    shutil.rmtree(folder)  # Gigabytes, which pytest would keep for three runs.


@pytest.fixture(scope="module")
def clone(folder):
    shell("git", "clone", ROOT, folder / "clone")
    return folder / "clone"


@pytest.fixture(scope="module")
def pyproject(clone):
    return tomllib.loads((clone / "pyproject.toml").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def wheel(clone, folder):
    uv("build", clone, "--out-dir", folder)  # By way of the source archive, so that is whole too.
    return next(folder.glob("*.whl"))


def lowest(requirements):
    """Exact pins, since a resolver that is asked for the lowest versions quietly takes higher ones."""
    assert all(">=" in each for each in requirements), "Give each dependency a lower bound"
    return [each.replace(">=", "==") for each in requirements]


@pytest.fixture(scope="module")
def oldest_core(folder, wheel, pyproject):
    """The wheel with no extra, on the lowest version of each dependency."""
    uv("venv", "--python", sys.executable, folder / "core")
    installation = Installation(folder / "core")
    installation.add(wheel, *lowest(pyproject["project"]["dependencies"]))
    return installation


@pytest.fixture(scope="module")
def oldest_extras(folder, wheel, pyproject):
    """The wheel on the lowest version of each extra. Some need more than the core's lowest."""
    extras = pyproject["project"]["optional-dependencies"]
    torch, *others = lowest([each for name in ["torch", *LIGHT_EXTRAS] for each in extras[name]])
    installation = Installation.with_torch(folder / "extras", "3.11", torch.removeprefix("torch"))
    installation.add(wheel, *others)
    installation.pip_install(f"{wheel}[torch,{','.join(LIGHT_EXTRAS)}]")
    return installation


@pytest.fixture(scope="module")
def newest_from_git(folder, clone):
    installation = Installation.with_torch(folder / "git", "3.13", "=*")
    installation.pip_install(f"whyloop[torch] @ git+{clone.as_uri()}")
    return installation


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel, clone, pyproject):
    packages = pyproject["tool"]["setuptools"]["package-dir"].values()
    committed = shell("git", "-C", clone, "ls-files", *packages).stdout.splitlines()
    with ZipFile(wheel) as archive:
        names = {re.sub(r"^whyloop-.*\.dist-info/", "", name) for name in archive.namelist()}
    metadata = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE", "top_level.txt"}
    assert names == {f"whyloop/{name}" for name in committed} | metadata


def test_the_core_imports_attributes_and_reports(oldest_core):
    outcomes = [f"t{n},m,{name},{name == 'planner'}" for n in range(20) for name in ("bare", "planner")]
    Path("results.csv").write_text("\n".join(["task_id,model,scaffold,solved", *outcomes]))
    oldest_core.run("traces", "import", "results.csv")
    assert oldest_core.verdicts("--factor", "scaffold", "--baseline", "bare") == {"planner": "helps"}
    assert 'class="line"' in oldest_core.report()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readmes_commands_run_with_only_what_it_installs(
    source, wheel, clone, folder, server, monkeypatch
):
    readme = PAGES["readme"]
    [extras] = re.findall(r"pip install '\.(\[.+?\])'", readme.blocks[0].text)
    uv("venv", "--python", sys.executable, folder / f"readme-{source}")
    installation = Installation(folder / f"readme-{source}")
    installation.add(
        f"whyloop{extras} @ " + (wheel.as_uri() if source == "wheel" else f"git+{clone.as_uri()}")
    )
    found = installation.run("python", "-c", "import whyloop.cli; print(whyloop.cli.__file__)").stdout
    assert Path(found).is_relative_to(installation.prefix)

    monkeypatch.setenv("PATH", str(installation.prefix / "bin"), prepend=os.pathsep)
    follow_readme(Reader(readme, server.url), server)
    installation.run("runners", "skill")
    assert "name: whyloop" in Path(".claude/skills/whyloop/SKILL.md").read_text(encoding="utf-8")


def test_the_core_names_the_extra_that_a_run_needs(oldest_core):
    assert "pip install '.[torch]'" in oldest_core.run("runners", "run", "graph", code=2).stderr
    with serving(lambda _: chunks("Done.")) as server:
        refused = oldest_core.run("runners", "run", "tools", "--model", server.chat, code=2)
    assert "pip install '.[openai]'" in refused.stderr


@pytest.mark.parametrize("name", ["oldest_extras", "newest_from_git"])
def test_the_graph_study_runs_and_is_attributed_and_reported(name, request):
    installation = request.getfixturevalue(name)
    installation.run("runners", "run", "graph", "--model", "tiny:0@100")
    verdicts = installation.verdicts("--factor", "scaffold", "--baseline", "react")
    assert (verdicts["direct"], verdicts["no_scratchpad"]) == ("hurts", "hurts")
    assert 'class="line"' in installation.report()


def test_the_oldest_hub_client_fetches_a_file(oldest_extras, monkeypatch, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in {"x-repo-commit": "a" * 40, "etag": "b" * 40, "content-length": "4"}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"GGUF")

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        refused = oldest_extras.run("runners", "run", "tools", "--model", "hf:us/small/m.gguf", code=2)
        hub.shutdown()
    assert next(tmp_path.rglob("m.gguf")).read_bytes() == b"GGUF"
    assert "pip install '.[llama]'" in refused.stderr


@pytest.mark.parametrize(
    ("name", "tests"),
    [("oldest_core", CORE_TESTS), ("oldest_extras", EXTRA_TESTS), ("newest_from_git", NEWEST_PYTHON_TESTS)],
    ids=["oldest_core", "oldest_extras", "newest_from_git"],
)
def test_everyday_tests_pass(name, tests, clone, request):
    installation = request.getfixturevalue(name)
    installation.add(*TEST_TOOLS)
    installation.run("python", "-m", "pytest", "-m", "not model", *[clone / "tests" / each for each in tests])


def test_a_type_checker_sees_the_annotations(newest_from_git):
    """Unlike pyright, mypy reads them only beside a py.typed."""
    newest_from_git.add("mypy")
    Path("program.py").write_text(TYPED_PROGRAM)
    types = re.findall(r'Revealed type is "(.*)"', newest_from_git.run("mypy", "program.py").stdout)
    assert [each.split(".")[-1] for each in types] == ["Attribution", "int", "bool | None"]
