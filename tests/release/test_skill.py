"""`runners skill`. test_docs_run.py runs the skill's own commands."""

import yaml
from release.manual import SKILL
from typer.testing import CliRunner

from whyloop.cli.runners import app
from whyloop.traces import UserError


def test_it_is_put_in_a_folder_of_its_name_and_never_over_an_edited_one(tmp_path):
    def install():
        return CliRunner().invoke(app, ["skill", str(tmp_path)])

    assert install().exit_code == install().exit_code == 0
    [path] = tmp_path.glob("*/SKILL.md")
    assert path.read_bytes() == SKILL.path.read_bytes()
    head = yaml.safe_load(path.read_text(encoding="utf-8").split("---")[1])
    assert head["name"] == path.parent.name and 0 < len(head["description"]) <= 1024

    path.write_text("Mine.")
    assert isinstance(install().exception, UserError)
    assert path.read_text() == "Mine."
