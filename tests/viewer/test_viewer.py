import html
import re
import shutil
import signal
import subprocess
from http.client import HTTPConnection

import pytest
from support import BIN, command, episode, public_data

from whyloop.analysis.viewer import sql_box
from whyloop.analysis.viewer.server import Access, create_app, open_server
from whyloop.traces import Store, import_traces
from whyloop.traces.store.writer import Writer


def reader(store, **scope):
    client = create_app(store, **scope).test_client()

    def read(path, status=200, headers=None, **query):
        reply = client.get(path, query_string=query or None, headers=headers)
        assert reply.status_code == status, reply.text
        return html.unescape(reply.text)

    return read


def links(page, path):
    return list(dict.fromkeys(re.findall(f'href="({path}\\?[^"#]*)', page)))


@pytest.fixture(scope="module")
def read(helpdesk):
    return reader(helpdesk)


def test_only_who_has_the_token_reads_or_labels(helpdesk):
    access = Access()
    with open_server(helpdesk, access, port=0) as server:
        owner, other = server.app.test_client(), server.app.test_client()
    for path in ("/", "/version", "/episodes?token=", "/sql?token=é"):
        assert other.get(path).status_code == 403
    assert other.post("/label").status_code == 403
    link = f"/version?token={access.single_use_token()}"
    assert [client.get(link).status_code for client in (owner, other, owner)] == [200, 403, 200]
    assert other.get(f"/version?token={access.token}").status_code == 200


@pytest.mark.slow
def test_the_command_listens_on_loopback_until_ctrl_c(helpdesk):
    args = [BIN / "traces", "view", "--no-open", "--port", "0", "--store", helpdesk.path]
    heed_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    with subprocess.Popen(args, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as viewer:
        try:
            printed = viewer.stdout.readline()
            port, query = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/(\?token=\w+)\n", printed).groups()
            (connection := HTTPConnection("127.0.0.1", port)).request("GET", f"/version{query}")
            assert connection.getresponse().status == 200
            second = command("traces", "view", "--no-open", "--port", port, "--store", helpdesk.path, code=2)
        finally:
            viewer.send_signal(signal.SIGINT)
    assert viewer.returncode == 0
    assert f"Cannot listen on port {port}" in second.stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
    ],
)
def test_only_its_own_pages_are_answered(read, headers, status):
    assert ("printer" in read("/episodes", status, headers)) == (status == 200)


@pytest.mark.parametrize("question", ["", "factor=y&by=kind", "metric=steps&factor=x&baseline=on"])
def test_an_effect_lists_exactly_the_tasks_that_it_won_and_lost(noisy, question):
    read = reader(noisy)
    effects = links(read(f"/?{question}"), "/flips")
    assert len(effects) == {"": 5, "factor=y&by=kind": 2}.get(question, 1)
    for effect in effects[:2]:
        words = ("fewer steps", "more steps") if "steps" in question else ("won", "lost")
        for only, word in zip(("won", "lost"), words, strict=True):
            page = read(f"{effect}&only={only}")
            count = int(re.search(f"{word.capitalize()}: (\\d+)", page)[1])
            assert len(links(page, "/compare")) == page.count(f">{word}</span>") == count > 0


def test_a_failure_or_a_regeneration_leads_to_as_many_episodes(read):
    counts = re.findall(
        r'<td data-name="episodes" class="number"><a href="([^"]*)">(\d+)</a>', read("/costs")
    )
    assert {"symptom", "end_reason", "rejected"} <= {
        url.rpartition("&")[2].partition("=")[0] for url, _ in counts
    }
    for url, count in counts:
        assert f"<h1>{count} episode" in read(url)


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/?factor=scratch", 200, "Did you mean 'scratchpad'?"),
        ("/?margin=wide", 200, "The margin must be a number"),
        ("/?study=other", 400, "Choose from: helpdesk"),
        ("/episodes?q=' or 1=1 --&model={0}&start=-4", 200, "No episode matches."),
        ("/episodes?where=false", 200, "48 episodes"),
        ("/episode?id=zz", 400, "No episode has an id that starts with 'zz'"),
        ("/compare", 400, "Several episodes"),
        ("/flips?of=nothing", 400, "Choose one on the overview."),
        ("/nowhere", 404, "There is no such page."),
    ],
)
def test_a_wrong_address_gets_its_cause(read, path, status, message):
    assert message in read(path, status)


@pytest.mark.slow
def test_it_follows_a_run_through_a_compaction(store):
    with Writer(store) as writer:
        store.path.mkdir(exist_ok=True)
        read = reader(store, where="task_id != 'hidden'")
        for path in ("/", "/costs", "/sql", "/episodes"):
            assert "<h1>" in read(path)
        for count, task in enumerate("ab", 1):
            writer.write(episode(task))
            writer.flush()
            assert f"<h1>{count} episode" in read("/episodes")
        writer.write(episode("hidden"))
    store.compact()
    assert "<h1>2 episodes" in read("/episodes")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("from read_text('{outside}')", "Permission Error"),
        ("from glob('{store}/../*')", "Permission Error"),
        ("select 1; copy (select 1) to '{inside}'", "Only one SELECT"),
        ("with c as (copy (select 1) to '{inside}') select 1", "The query failed"),
        ("with c as (copy (select 1) to '{inside}') pivot runs on study", "Only one SELECT"),
        ("copy (pivot runs on study) to '{inside}'", "Only one SELECT"),
        ("from enable_logging(storage = 'file', storage_path = '{inside}')", "The query failed"),
    ],
)
def test_the_sql_box_writes_nothing_and_reads_only_the_store(helpdesk, tmp_path, query, message):
    store = Store(shutil.copytree(helpdesk.path, tmp_path / "store"))
    (outside := tmp_path / "notes.txt").write_text("private")
    before = {path: path.read_bytes() for path in store.path.rglob("*.*")}
    page = reader(store)("/sql", q=query.format(outside=outside, store=store.path, inside=min(before)))
    assert message in page and "private" not in page
    assert {path: path.read_bytes() for path in store.path.rglob("*.*")} == before


def test_the_sql_box_limits_rows_and_time(read, monkeypatch):
    page = read("/sql", q="from range(1_000_000_000_000)")
    assert "the first 1,000 rows" in page and page.count("<td") == 1000
    monkeypatch.setattr(sql_box, "MOST_SECONDS", 1)
    assert "was stopped after 1 second" in read(
        "/sql", q="select max(hash(range)) from range(1_000_000_000_000)"
    )


@pytest.mark.slow
def test_outcomes_of_34_models_with_no_steps(store):
    import_traces(public_data("outcomes"), store, columns={"env": "benchmark", "scaffold": "harness"})
    read = reader(store, where="env = 'gaia'")
    page = read("/")
    assert "Models and loops" in page and "match only by their names" in page
    pair = links(read(links(page, "/flips")[0]), "/compare")[0]
    assert "The steps of both were not recorded" in read(pair)
