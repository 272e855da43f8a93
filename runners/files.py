"""The files, code and URLs that a study names. `folder` is the study file's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..traces.errors import UserError, require
from ..traces.plugins import load_attribute
from .private_imports import loading


def locate(folder: Path, name: str | Path) -> Path:
    """Look for a file beside the study file, or else in the current folder."""
    path = Path(name).expanduser()
    return folder / path if (folder / path).exists() or not path.exists() else path


def existing(folder: Path, name: str, what: str) -> Path:
    path = locate(folder, name)
    if not path.is_file():
        raise UserError(f"{what} names the file {path}, which does not exist. Check its path.")
    return path


def read_text(folder: Path, name: str, what: str) -> str:
    path = existing(folder, name, what)
    refusal = UserError(f"{path} is not in UTF-8, so its text would be garbled. Save it as UTF-8.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise refusal from None
    if "\0" in text:  # UTF-16 with no byte order mark is valid UTF-8.
        raise refusal
    return text


def load(spec: str, beside: Path | None) -> Any:
    """Load the user's `module:attribute` from beside the study file, or else from the current folder."""
    file = spec.rpartition(":")[0].removesuffix(".py") + ".py"
    if beside and not (beside / file).exists() and Path(file).exists():
        beside = None
    if commit := loading():
        return commit.load(spec, beside or Path())
    return load_attribute(spec, beside=beside)


def file_of(spec: str, beside: Path | None) -> Path:
    return Path(load(f"{spec.rpartition(':')[0]}:__file__", beside))


def hub_file(repo: str, name: str, *, kind: str = "model", otherwise: str) -> Path:
    """`otherwise` tells the user how to do without the hub."""
    with _fetching(f"{name} of {repo}", otherwise) as hub:
        return Path(hub.hf_hub_download(repo, name, repo_type=kind))


def hub_folder(repo: str, patterns: Sequence[str], *, otherwise: str) -> Path:
    """Fetch the files at the top of a model's repository whose names match."""
    with _fetching(repo, otherwise) as hub:
        from huggingface_hub.utils import tqdm

        class LateBar(tqdm):
            """Files that are there already take no time, and get no progress bar."""

            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **options, delay=2)

        files = {"allow_patterns": list(patterns), "ignore_patterns": ["*/*"]}
        return Path(hub.snapshot_download(repo, **files, tqdm_class=LateBar))


@contextmanager
def _fetching(what: str, otherwise: str) -> Iterator[Any]:
    try:
        require("huggingface_hub", extra="hub", purpose=f"Fetching {what}")
    except UserError as error:
        raise UserError(f"{error}\n{otherwise}") from None
    import huggingface_hub

    try:
        yield huggingface_hub
    except Exception as error:  # The hub's errors share no base class.
        reason = str(error).strip().split("\n")[0].split(". ")[0]
        raise UserError(f"Cannot fetch {what} from the hub: {reason}.\n{otherwise}") from error


def refuse_credentials(url: str, owner: str, variable: str) -> None:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 (reading it checks it)
    except ValueError as error:
        raise UserError(f"The URL of {owner} is not valid: {error}. Check its host and port.") from None
    if parts.username or parts.password or parts.query:
        raise UserError(
            f"The URL of {owner} holds credentials or a query, and would be stored with the traces. "
            f"Put the key in the variable {variable}."
        )
