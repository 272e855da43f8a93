"""The real Claude Code, Codex and OpenCode as agents, each with a fresh home and its telemetry off.

`agent` names one for a study. Each episode then runs this file, which sets the client up and becomes it.
They start only under offline.sh, as in `tests/outside/offline.sh pytest -m integration tests/outside`.
"""

import json
import os
import shlex
import socket
import sys
import tempfile
from pathlib import Path

NAMES = ("claude", "codex", "opencode")
PROGRAMS = Path(__file__).parents[2] / ".venv-node" / "node_modules" / ".bin"


def agent(name, homes, *arguments):
    """Name a client as an agent, whose homes are made in the folder `homes`. It is also given `arguments`."""
    from support import needs

    needs((PROGRAMS / name).exists(), f"{name} in {PROGRAMS}, where .ci/run installs it")
    needs(_is_offline(), "a network with only loopback: start pytest through tests/outside/offline.sh")
    return "cmd:" + shlex.join(
        [sys.executable, "-S", __file__, name, str(homes), "{model}", "{base_url}", *arguments]
    )


def shell_call(name, command):
    """Write the tool's name and the arguments with which a model has this client run a shell command.

    Codex has that tool for a model that it does not know.
    """
    if name == "codex":
        return "exec_command", {"cmd": command}
    return "Bash" if name == "claude" else "bash", {"command": command, "description": "Run it"}


def _is_offline():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def _claude(home, model, base_url):
    """Claude Code takes both from its environment."""
    variables = {
        "CLAUDE_CONFIG_DIR": str(home / "claude"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    }
    words = ["-p", "--setting-sources", "project", "--no-session-persistence"]
    words += ["--strict-mcp-config", "--permission-mode", "acceptEdits", "--allowedTools", "Bash"]
    return words, variables


def _codex(home, model, base_url):
    (home / "codex").mkdir()
    (home / "codex" / "config.toml").write_text(f"""
        model_provider = "ours"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        sandbox_workspace_write.exclude_slash_tmp = true

        [model_providers.ours]
        name = "ours"
        base_url = "{base_url}"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
    """)
    words = ["exec", "-m", model, "-s", "workspace-write", "--skip-git-repo-check"]
    for feature in ("plugins", "remote_plugin", "apps"):
        words += ["--disable", feature]
    return words, {"CODEX_HOME": str(home / "codex")}


def _opencode(home, model, base_url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": base_url, "apiKey": os.environ["OPENAI_API_KEY"]},
        "models": {model: {}},
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    variables = {f"OPENCODE_DISABLE_{each}": "1" for each in switches}
    variables["OPENCODE_CONFIG_CONTENT"] = json.dumps({"share": "disabled", "provider": {"ours": provider}})
    return ["run", "--pure", "--auto", "-m", f"ours/{model}"], variables


def _become(name, homes, model, base_url, *arguments):
    if not _is_offline():
        sys.exit(f"{name} starts only under offline.sh.")
    home = Path(tempfile.mkdtemp(prefix="home-", dir=homes))
    (home / "tmp").mkdir()
    set_up = {"claude": _claude, "codex": _codex, "opencode": _opencode}[name]
    words, variables = set_up(home, model, base_url)
    ours = ("PATH", "PWD", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", "OPENAI_API_KEY")
    variables |= {each: os.environ[each] for each in ours if each in os.environ}
    variables |= {"HOME": str(home), "TMPDIR": str(home / "tmp")}
    os.execve(PROGRAMS / name, [name, *words, *arguments], variables)


if __name__ == "__main__":
    _become(*sys.argv[1:])
