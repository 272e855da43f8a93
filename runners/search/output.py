"""Write a confirmed candidate out as files, and never over any other."""

import pprint
import re
from collections.abc import Mapping
from pathlib import Path

from ...schema import Candidate
from ...traces.errors import UserError
from ...traces.text_files import write_text
from ..boundary.edits import edit_named
from ..boundary.edits.prompt import FILE
from ..study.file_parts import as_file
from .search import Search

DIFF = "changes.diff"
_WORKFLOW = "workflow.py"


def check_folder(folder: Path) -> None:
    """Refuse a folder of the user's before anything is paid for. One with our diff is not theirs."""
    if folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and not (folder / DIFF).is_file())):
        raise UserError(f"{folder} is not a new or empty folder. Name one that is with --out.")


def write_out(search: Search, candidate: Candidate, diff: str, folder: Path) -> tuple[list[Path], list[str]]:
    """Return the files, and the options with which `runners run` plays them."""
    contents, options = {DIFF: f"{diff}\n"}, []
    if candidate.workflow != search.seed.workflow:
        nodes = pprint.pformat(candidate.workflow, sort_dicts=False)
        contents[_WORKFLOW] = f"from whyloop.runners import Workflow\n\nworkflow = Workflow({nodes})\n"
        options += ["--strategy", f"{folder / _WORKFLOW}:workflow"]
    for component, text in search.candidates.texts(candidate).items():
        # A tool's name is the agent's word, and must not lead out of the folder.
        name = re.sub(r"[^\w.-]", "_", component) + ".md"
        if edit_named(component) is FILE:
            name = component.removeprefix("file.")
        contents[name] = as_file(text)
        options += ["--set", f"{component}=@{folder / name}"]
    files = {folder / name: text for name, text in contents.items()}
    _write_new(files)
    return list(files), options


def _write_new(files: Mapping[Path, str]) -> None:
    for path, text in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
            raise UserError(
                f"A winner is confirmed, but {path} holds something else. Run the same command with another "
                "--out, and nothing is paid for again."
            )
    for path, text in files.items():
        if not path.exists():
            write_text(path, [text])
