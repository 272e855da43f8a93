"""`runners skill`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(epilog="runners skill\nrunners skill .agents/skills")
def skill(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="The folder of skills. Codex reads .agents/skills."),
    ] = Path(".claude/skills"),
) -> None:
    """Add a skill to this project, with which a coding agent can set up a study and read its answer."""
    from ...traces import UserError

    text = Path(__file__).with_name("SKILL.md").read_bytes()
    target = folder / "whyloop" / "SKILL.md"
    try:
        if target.exists() and target.read_bytes() != text:
            raise UserError(f"{target} differs from this version's skill. Delete it to get this version's.")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(text)
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}.") from error
    print(f"Wrote {target}. Your coding agent can now set up a study with whyloop.")
