"""`traces check` and `traces compact`."""

import typer

from ..app import DEFAULT_STORE, Format, FormatOption, StoreOption, notice
from ..output import plain, print_rows

app = typer.Typer()


@app.command()
def check(store: StoreOption = DEFAULT_STORE, form: FormatOption = Format.table) -> None:
    """Verify every file's checksum. Exits 1 if one is damaged."""
    from ...analysis.connection import require_folder
    from ...traces import Store

    damage = sorted(require_folder(Store(store)).check().items())
    if form is not Format.table:
        print_rows(["file", "damage"], [(str(path), fault) for path, fault in damage], form)
    else:
        print(
            plain(
                "\n".join(f"{path} is damaged: {fault}." for path, fault in damage) or "No file is damaged."
            )
        )
    if damage:
        notice("The rest of the store is usable. Restore these from a copy, or run their studies again.")
        raise typer.Exit(1)


@app.command()
def compact(store: StoreOption = DEFAULT_STORE) -> None:
    """Merge small files into large ones. Safe during a run."""
    from ...analysis.connection import require_folder
    from ...traces import Store, UserError

    try:
        merged = require_folder(Store(store)).compact()
    except OSError as error:
        raise UserError(f"Cannot compact {store}: {error}. It needs write access and free space.") from error
    print(f"Merged {merged} batches." if merged else "Nothing to merge.")
