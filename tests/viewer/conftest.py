import itertools
import random
import shutil
import threading
from contextlib import ExitStack

import pytest
from support import ROOT

from whyloop.analysis.viewer.server import Access, open_server
from whyloop.runners import Study, run
from whyloop.schema import Arm, Attempt, Score, Step, Task, ToolCall, Trajectory
from whyloop.schema.request_log import RequestLog
from whyloop.traces import Store

ACCESS = Access()

# It runs a script in HTML or SVG, breaks out of markdown, starts mathematics and clears a terminal.
MARKUP = '"><img src=/x onerror=alert(1)></text></svg>\x1b[2J$\\x$\n```\n# [a](//b) | {{7*7}}'

CLERK = '''
import json

from whyloop.runners import Abilities, Scripted


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def reply(request):
    """List the tickets, at the second try, and close the printer's if the list was shown."""
    said = [each for each in request.messages if each.role == "assistant"]
    if not said:
        is_retry = "list_tickets" in json.dumps(request.as_json()["messages"])
        return call("get_tickets" if is_retry else "list_tickets")
    if len(said) > 1:
        return "It is closed."
    has_seen_it = "T-481" in json.dumps(request.as_json()["messages"])
    return call("close_ticket", ticket_id="T-481" if has_seen_it else "T-1")


def model():
    return Scripted(reply, "clerk", Abilities(text=False, native_tools=True))
'''


@pytest.fixture(scope="session")
def helpdesk(tmp_path_factory):
    """A tool study that was really run, with regenerations, and that `runners replay` can play again."""
    folder = tmp_path_factory.mktemp("helpdesk")
    (folder / "viewer_clerk.py").write_text(CLERK)
    vary = {"scratchpad": ["on", "off"], "regenerate": ["on", "off"]}
    store = Store(folder / "a store [1]")
    run(
        Study(env="tools", name="helpdesk", models=["py:viewer_clerk:model"], vary=vary, folder=folder), store
    )
    return store


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Two models in two scaffolds, with markup in every field."""
    request = RequestLog().edit({"prompt": MARKUP, "messages": [{"role": MARKUP, "content": MARKUP}]})
    episodes = []
    for model, scaffold, task in itertools.product("ab", "ab", range(10)):
        said = f"secret{MARKUP}{scaffold}{model}"
        step = Step(
            module_id=MARKUP,
            thought=said,
            action=said,
            observation=said,
            shown=said + "!",
            tool_calls=[ToolCall(name=said, result=said, is_error=True)],
            attempts=[Attempt(reply=said, verdict="malformed"), Attempt(reply=said, request_edit=request)],
        )
        episodes.append(
            Trajectory(
                trajectory_id=f"{model}{scaffold}{task}",
                episode_key=f"{model}{scaffold}{task}",
                arm=Arm(arm_id=model + scaffold, model=model + MARKUP, scaffold=scaffold + MARKUP),
                task=Task(env=MARKUP, task_id=f"{task}{MARKUP}", kind=MARKUP, input=said, gold=said),
                steps=[step],
                answer=said,
                error=said,
                metadata={said: said},
                scores=[Score(scorer=MARKUP, solved=scaffold == "b" and task > 0, feedback=said)],
            )
        )
    store = Store(tmp_path_factory.mktemp("hostile"))
    store.write(episodes, study=MARKUP)
    return store


@pytest.fixture(scope="session")
def noisy(tmp_path_factory):
    """A grid of two switches with no steps, on which each effect both wins and loses tasks."""
    chance, episodes = random.Random(0), []
    for cell, task, sample in itertools.product(
        itertools.product(["off", "on"], repeat=2), range(60), range(2)
    ):
        name = ",".join(cell)
        episodes.append(
            Trajectory(
                episode_key=f"{name}/{task}/{sample}",
                arm=Arm(arm_id=name, model="m", scaffold=name, components=dict(zip("xy", cell, strict=True))),
                task=Task(env="e", task_id=str(task), kind="ab"[task % 2]),
                sample=sample,
                weights="w",
                n_steps=chance.randint(1, 9),
                scores=[Score(scorer="s", solved=chance.random() < 0.2 + 0.25 * cell.count("on"))],
            )
        )
    store = Store(tmp_path_factory.mktemp("noisy"))
    store.write(episodes)
    return store


@pytest.fixture(scope="session")
def stockroom(tmp_path_factory):
    """The published study: two models under three switches."""
    folder = tmp_path_factory.mktemp("stockroom") / "store"
    return Store(shutil.copytree(ROOT / "examples" / "results" / "stockroom", folder))


@pytest.fixture
def visit(browser):
    """Open an address. The test fails on any console error, dialog, or request that leaves it."""
    context = browser.new_context(
        permissions=["clipboard-read", "clipboard-write"], viewport={"width": 1280, "height": 720}
    )
    page, faults, requests, origins = context.new_page(), [], [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))

    def visit(origin, path=""):
        if origin.startswith("http") and origin not in origins:
            assert context.request.get(f"{origin}/static/viewer.css?token={ACCESS.token}").ok
        origins.append(origin)
        assert page.goto(origin + path).ok
        return page

    visit.faults = faults
    yield visit
    context.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(tuple(origins))] == []


@pytest.fixture(scope="session")
def serve():
    """The address of a viewer of a store."""
    addresses = {}
    with ExitStack() as stack:

        def serve(store):
            if store.path not in addresses:
                server = open_server(store, ACCESS, port=0)
                threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
                stack.callback(server.shutdown)
                addresses[store.path] = f"http://127.0.0.1:{server.port}"
            return addresses[store.path]

        yield serve
