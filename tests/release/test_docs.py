"""What can be checked in the manual without running it. test_docs_run.py runs it."""

import re
import runpy
import shlex
from urllib.parse import unquote

import pytest
from release.manual import PAGES, RUN, SHOWN, SKILL
from release.released import RELEASED_PAGES
from support import ROOT

OTHERS_FLAGS = {"--no-deps", "--delete", "--ak", "--env", "--skip-"}


@pytest.fixture(params=PAGES.values(), ids=PAGES)
def page(request):
    return request.param


@pytest.fixture(scope="module")
def flags():
    """Return the flags of each command."""
    commands = runpy.run_path(ROOT / "scripts" / "command_reference.py")["commands"]()
    return {
        name: {"--help", *(flag for each in command.params for flag in [*each.opts, *each.secondary_opts])}
        for name, command in commands
    }


def lines_to_type(page):
    """Return the lines in the prose and in the shell blocks, run or not."""
    scripts = [block.text.replace("\\\n", " ") for block in page.blocks if block.language == "sh"]
    return [*page.spans, *(line.strip() for script in scripts for line in re.split(r"\n|&&|\|\|", script))]


def test_every_block_is_run_or_says_why_not(page):
    unknown = [block.place for block in page.blocks if block.language not in (*RUN, *SHOWN)]
    assert unknown == [], f"Give it one of the languages {RUN + SHOWN}"
    shown = [
        block for block in page.blocks if block.language == "text" and "printed by" not in block.line_above
    ]
    hidden = [
        block.place for block in shown if re.search(r"(?m)^\W*(runners|traces|make|python) ", block.text)
    ]
    assert hidden == [], "A command belongs in an sh block"
    markers = re.findall(r"(?m)^\s*<!--\s*not run", page.path.read_text(encoding="utf-8"))
    excused = [block for block in page.blocks if block.excuse]
    assert len(markers) == len(excused), "Write <!-- not run: REASON --> directly above the block"


@pytest.mark.parametrize("page", [*PAGES.values(), SKILL, *RELEASED_PAGES.values()], ids=lambda page: page.id)
def test_our_commands_and_their_flags_exist(page, flags):
    for line in lines_to_type(page):
        if found := re.match(r"(?:\w+=\S+ )*((?:runners|traces) [a-z]+)(.*)", line):
            assert found[1] in flags, line
            given = {word for word in shlex.split(found[2], comments=True) if re.match(r"--\w", word)}
            assert {word.partition("=")[0] for word in given} <= flags[found[1]], line


def test_a_flag_that_is_named_alone_exists(page, flags):
    scripts = [*ROOT.glob("examples/*.py"), *ROOT.glob("benchmarks/*.py")]
    of_scripts = re.findall(r'"(--[\w-]+)"', "".join(path.read_text(encoding="utf-8") for path in scripts))
    named = {found[0] for span in page.spans if (found := re.match(r"--[\w-]+", span))}
    assert named - OTHERS_FLAGS.union(of_scripts, *flags.values()) == set()


def test_the_files_and_make_targets_that_it_names_exist(page):
    typed = "\n".join(lines_to_type(page))
    folders = "analysis|benchmarks|cli|examples|queries|runners|schema|scripts|tests|traces"
    paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.-]*", typed)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"))
    assert set(re.findall(r"(?m)^make ([\w-]+)", typed)) <= set(targets)


def test_relative_links_and_their_anchors_resolve(page):
    anchors = {each.path.resolve(): each.anchors for each in PAGES.values()}
    for link in page.links:
        if not re.match(r"\w+:", link):
            name, _, anchor = unquote(link).partition("#")
            target = (page.path.parent / (name or page.path.name)).resolve()
            assert target.exists(), link
            assert not anchor or anchor in anchors[target], link


def test_the_index_lists_it(page):
    index = PAGES["index"]
    assert page is index or page.path in {(index.path.parent / link).resolve() for link in index.links}
