"""Fill in the README's outputs, by running its commands on the stores in examples/results/.

An output is the block under `<!-- printed by: COMMAND -->`.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "README.md"

_OUTPUT = re.compile(r"(?ms)^(<!-- printed by: (.+?) -->\n```text\n).*?^```$")


def printed_by(command: str) -> str:
    program, *arguments = shlex.split(command)
    return subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        cwd=ROOT,
        env=os.environ | {"COLUMNS": "100"},
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    ).stdout


def page() -> str:
    return _OUTPUT.sub(lambda found: f"{found[1]}{printed_by(found[2])}```", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
