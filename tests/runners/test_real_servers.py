"""Each wire format, against llama-server and Ollama themselves."""

import os
import re
import shutil
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import pytest
from desk import Desk
from support import ROOT, needs, real_model

from whyloop.runners import Study, run
from whyloop.traces import UserError

pytestmark = pytest.mark.model

KINDS = ["openai", "openai-responses", "anthropic"]

# The small model's own template has no place for tools, and it calls them only after examples.
JINJA = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
{%- if loop.first and tools %}{{ '\\nTools: ' + tools | tojson }}{% endif %}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson + '}\\n</tool_call>' }}
{%- endfor %}
{{- '<|im_end|>\\n' }}
{%- if loop.first and tools %}{% for n in [5, 4, 3, 2, 1] %}
{{- '<|im_start|>user\\nTask ' ~ n ~ '<|im_end|>\\n<|im_start|>assistant\\n<tool_call>\\n' }}
{{- '{"name": "read", "arguments": {}}\\n</tool_call><|im_end|>\\n' }}
{%- endfor %}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""
GO_EXAMPLES = "".join(
    f"<|im_start|>user\nTask {n}<|im_end|>\n<|im_start|>assistant\n"
    '<tool_call>\n{"name": "read", "arguments": {}}\n</tool_call><|im_end|>\n'
    for n in range(5, 0, -1)
)
GO_TEMPLATE = """\
{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}{{ if eq .Role "system" }}
Tools: {{ json $.Tools }}{{ end }}<|im_end|>
{{ if eq .Role "system" }}EXAMPLES{{ end }}{{ end }}<|im_start|>assistant
""".replace("EXAMPLES", GO_EXAMPLES)


def program(name, package):
    found = shutil.which(name, path=ROOT / f".venv-{name}" / "bin") or shutil.which(name)
    return needs(found, f"{name}, from conda-forge's {package}")


@contextmanager
def listening(words, folder, page, env=None):
    """Start a server on a port of its own choosing, which its log tells."""
    log = folder / "log"
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output, env=env) as server:
        try:
            for _ in range(1200):
                assert server.poll() is None, log.read_text()
                if told := re.search(r"listening on \S*?(127\.0\.0\.1:[1-9]\d*)\s", log.read_text(), re.I):
                    with suppress(OSError), urllib.request.urlopen(f"http://{told[1]}/{page}"):
                        break
                time.sleep(0.1)
            else:
                pytest.fail(log.read_text())
            yield f"http://{told[1]}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama-server")
    (folder / "tools.jinja").write_text(JINJA)
    words = [program("llama-server", "llama.cpp"), "-m", real_model(), "--host", "127.0.0.1", "--port", "0"]
    words += ["--offline", "--no-webui", "-t", "1", "-c", "1024", "-np", "1"]
    with listening([*words, "--chat-template-file", folder / "tools.jinja"], folder, "health") as url:
        yield f"{url}/v1"


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    folder, ollama = tmp_path_factory.mktemp("ollama"), program("ollama", "ollama")
    env = os.environ | {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    lines = [f"FROM {real_model()}", "PARAMETER num_thread 1", f'TEMPLATE """{GO_TEMPLATE}"""']
    (folder / "Modelfile").write_text("\n".join(lines))
    with listening([ollama, "serve"], folder, "api/version", env | {"OLLAMA_HOST": "127.0.0.1:0"}) as url:
        words = [ollama, "create", "small", "-f", folder / "Modelfile"]
        subprocess.run(words, env=env | {"OLLAMA_HOST": url}, check=True, capture_output=True)
        yield f"{url}/v1"
    shutil.rmtree(folder)


class Reading(Desk):
    tools = Desk.tools[:1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("server", ["llama_server", "ollama"])
def test_native_calls_and_their_results_travel(store, request, server, kind):
    url = request.getfixturevalue(server)
    settings = {"native_tools": "on", "max_new_tokens": 40, "max_steps": 2, "regenerate": "off"}
    run(Study(env=Reading(), models=f"{kind}:small@{url}", set=settings), store)
    [episode] = store.read()
    first, second = (step.attempts[0] for step in episode.steps)
    assert (episode.steps[0].tool_calls[0].result, '"type": "call"' in first.parts) == ("notes: []", True)
    assert second.prompt_tokens > first.prompt_tokens > 50
    assert server == "ollama" or second.reused_tokens > 0


@pytest.mark.parametrize("kind", KINDS)
def test_llama_server_reports_an_overflow(store, llama_server, kind):
    long = {"prompt.react": "Keep notes. " * 500}
    run(Study(env=Desk(), models=f"{kind}:small@{llama_server}", set=long), store)
    assert store.read()[0].end_reason == "context_overflow"


@pytest.mark.parametrize(
    ("kind", "settings", "cure"),
    [("openai", {"thinking": "on"}, "Take thinking out"), ("openai-text", {}, "Name the model openai:small")],
)
def test_what_ollama_cannot_honour_is_refused(store, ollama, kind, settings, cure):
    with pytest.raises(UserError, match=cure):
        run(Study(env=Desk(), models=f"{kind}:small@{ollama}", set=settings), store)
