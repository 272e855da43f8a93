"""A report is sent to people who may not use Chromium.

Playwright cannot drive Debian's Firefox, so a page measures the report in a frame and sends back what it saw.
"""

import json
import os
import queue
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsing import CLIPPED
from support import needs

from whyloop.analysis.attribution import Question
from whyloop.analysis.report.writing import write_report

pytestmark = pytest.mark.integration

OFFLINE = {
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
}
PROBE = """<!doctype html>
<iframe src="report.html" width="1280"></iframe><iframe src="report.html" width="390"></iframe>
<script>
const measure = ({ document, innerWidth, getComputedStyle }) => {
    const clipped = CLIPPED, shown = (selector) =>
        [...document.querySelectorAll(selector)].filter((each) => each.getBoundingClientRect().width);
    for (const each of document.querySelectorAll(".fold, figure details")) each.open = true;
    const helps = shown(".picture .good circle")[0];
    return {
        headline: document.querySelector("h1").innerText,
        layout: getComputedStyle(shown(".picture .line")[0]).display,
        plots: new Set(shown(".picture .plot").map((each) => each.getBoundingClientRect().left)).size,
        rates: shown("#rates .name").map((each) => each.textContent).join("").replaceAll(" ", ""),
        colour: getComputedStyle(helps).fill,
        clipped: clipped(innerWidth < 700 ? "svg text, .line > *, td" : "svg text, .line > *"),
        overflow: document.documentElement.scrollWidth > innerWidth,
    };
};
onload = () => fetch("/", { method: "POST", body: JSON.stringify([frames[0], frames[1]].map(measure)) });
</script>
""".replace("CLIPPED", CLIPPED)


def measured_in(firefox, folder):
    told = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            told.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    (folder / "probe.html").write_text(PROBE)
    (profile := folder / "profile").mkdir()
    (profile / "user.js").write_text(
        "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in OFFLINE.items())
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/probe.html"
        words = [firefox, "--headless", "--no-remote", "--profile", profile, address]
        with subprocess.Popen(words, env={"HOME": str(folder), "PATH": os.environ["PATH"]}) as browser:
            try:
                return told.get(timeout=120)
            finally:
                browser.terminate()
                server.shutdown()


def test_a_report_reads_the_same_in_firefox_on_a_laptop_and_a_phone(stockroom, tmp_path):
    firefox = needs(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox on the PATH")
    write_report(stockroom, tmp_path / "report.html", Question())
    for seen, layout in zip(measured_in(firefox, tmp_path), ["grid", "flex"], strict=True):
        assert "constrain on raises the solve rate by 23 points" in seen["headline"]
        assert "granite-4.0-350m-Q8_0/constrain=on,regenerate=off,rescue=on" in seen["rates"]
        assert (seen["layout"], seen["plots"], seen["colour"]) == (layout, 1, "rgb(11, 122, 85)")
        assert (seen["clipped"], seen["overflow"]) == ([], False)
