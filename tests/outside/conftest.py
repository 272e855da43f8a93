import sys
from pathlib import Path

import pytest


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Save a Python program in a folder that becomes the current one, and name it as an agent."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")

    def save(source, *arguments):
        Path("agent.py").write_text(PRELUDE + source)
        return " ".join([f"cmd:{sys.executable} -S agent.py", *arguments])

    return save


# With no SDK, it starts at once.
PRELUDE = """
import json, os, sys, time

def post(path, **body):
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    try:
        return urlopen(Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode(), key)).read()
    except HTTPError as error:
        return error.read()

def chat(*messages, **fields):
    said = [{"role": "user", "content": each} if isinstance(each, str) else each for each in messages]
    response = post("/chat/completions", model="own", messages=said, **fields)
    return json.loads(response)["choices"][0]["message"]
"""
