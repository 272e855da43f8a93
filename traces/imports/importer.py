"""Import files, each of them whole or not at all."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...schema import Trajectory
from ...schema.run import Run
from .. import formats
from ..errors import UserError, log
from ..formats.faults import FAULTS, cause_of
from ..formats.source import NotTraces, Rows, TraceFile
from ..store import StoreLike, as_store
from ..store.writer import Writer
from .episodes import Episodes
from .files import find_files
from .outcomes import Outcomes
from .preview import preview
from .relabel import Relabel
from .stage import Stage

PathLike = str | os.PathLike[str]


@dataclass(kw_only=True)
class Imported:
    added: int = 0
    """Episodes that are new, or in a dry run would be."""
    already_there: int = 0
    """Episodes that the store already had."""
    files: dict[Path, str] = field(default_factory=dict)
    """The format of each file that was read."""
    failed: dict[Path, str] = field(default_factory=dict)
    """The cause for each file that added nothing."""
    preview: list[dict[str, Any]] = field(default_factory=list)
    """In a dry run: each arm, and how its tasks overlap with the others'."""


def import_traces(
    paths: PathLike | Iterable[PathLike],
    store: StoreLike,
    *,
    format: str | None = None,
    values: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    aliases: Mapping[str, Mapping[str, str]] | None = None,
    study: str | None = None,
    dry_run: bool = False,
) -> Imported:
    """Add the episodes of files, folders and globs. A bad file is listed in `failed`, and stops no other.

    `values`, `columns` and `aliases` are the command's `--set`, `--map` and `--alias`.
    """
    store = as_store(store)
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    relabel = Relabel(values or {}, columns or {}, aliases or {})
    forced = formats.reader(format) if format else None
    flags = {"set": relabel.values, "map": relabel.columns, "alias": relabel.aliases}
    config: Any = {"paths": names, "from": format, **flags}
    run, result, samples = Run(study=study, command="import", config=config), Imported(), Counter()
    with tempfile.TemporaryDirectory(prefix="whyloop-") as folder, Writer(store, run) as writer:
        stage = Stage(store, writer, Path(folder), dry_run=dry_run)
        for path, named in find_files(names, store.path, any_suffix=":" in (format or "")).items():
            source = TraceFile(path, list(relabel.columns.values()))
            try:
                if path.exists() and not path.is_file():
                    raise UserError(
                        "it is a pipe or a device. Save what it gives to a file, and import that."
                    )
                if not named and path.suffix.lower() in (".txt", ".log") and not source.start:
                    continue
                kind = format or formats.recognise(source)
                _stage_file(source, forced or formats.reader(kind), relabel, stage, samples)
                added, present = stage.added, stage.present
                stage.accept()
            except FAULTS as error:
                stage.discard()
                relabel.end_file(kept=False)
                if isinstance(error, NotTraces) and not named:
                    log.info(f"Passed over {path}: {error}")
                else:
                    result.failed[path] = cause_of(error, source)
                    log.warning(f"{path} was not imported: {result.failed[path]}")
                continue
            relabel.end_file(kept=True)
            if not added + present:
                log.info(f"{path} holds no episodes.")
            result.files[path] = kind
            result.added += added
            result.already_there += present
            if stage.is_full and not dry_run:
                writer.flush(stage.take())
        if not result.files and not result.failed:
            raise UserError(
                f"There are no traces in {', '.join(names)}. Name a file, to see why it is not one."
            )
        if dry_run:
            result.preview = preview(store, stage.take()) if result.files else []
        else:
            writer.flush(stage.take())
    if result.files:
        relabel.warn_of_unused()
    return result


def _stage_file(
    source: TraceFile, read: formats.Reader, relabel: Relabel, stage: Stage, samples: Counter[Any]
) -> None:
    episodes, outcomes = (
        Episodes(source.path, relabel, samples),
        Outcomes(source.path, relabel, stage, samples),
    )
    for item in read(source):
        if isinstance(item, Rows):
            outcomes.add(item)
        elif isinstance(item, Trajectory):
            stage.add(episodes.adopt(item), known_by="trajectory_id")
        else:
            stage.add(episodes.build(item), known_by="episode_key")
