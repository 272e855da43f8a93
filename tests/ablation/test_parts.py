"""Cutting a text into parts, and the designs over them."""

from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from whyloop.runners.boundary.edits.sections import split, without
from whyloop.runners.study.designs import Factor, Factors

GRAINS = [None, "headings", "subheadings", "paragraphs", "bullets", "lines"]
GUIDE = """\
# Guide
Read this first.

## Style
Be brief.

### Code
```sh
# not a heading
```

## Style
- Use tabs.
  - Even in YAML.
- Test.
"""


def names(text, grain=None):
    return [section.name for section in split(text, grain)]


@pytest.mark.parametrize(
    ("text", "grain", "expected"),
    [
        (GUIDE, None, ["Guide (opening)", "Style", "Style (2)"]),
        (GUIDE, "subheadings", ["Guide (opening)", "Style (opening)", "Code", "Style (2)"]),
        ("Hello.\n\n# A\na\n# B\nb", None, ["(opening)", "A", "B"]),
        (
            "You help.\n\n- Be **kind**.\n  - Very.\n- Be quick.",
            None,
            ["You help", "Be kind. - Very", "Be quick"],
        ),
        ("You help.\n\n1. One\n2. Two", "paragraphs", ["You help", "One 2. Two (list)"]),
        ("# Only a title\nOne.\n\nTwo.", None, ["One", "Two"]),
        ("\ufeffA\r\n===\r\na\r\n\r\nB\r\n===\r\nb\r\n", None, ["A", "B"]),
        ("\n    # A\n    a\n\n    # B\n    b\n", None, ["A", "B"]),
        ("---\nname: skill\n---\n# A\na\n# B\nb", None, ["A", "B"]),
        ("<rules>\nOne.\n\nTwo.\n</rules>\n", None, ["One", "Two"]),
        ("One.\nTwo.", "lines", ["One (line)", "Two (line)"]),
        ("One.\nTwo.", None, []),
    ],
)
def test_a_text_is_cut_at_its_headings_or_else_its_paragraphs_and_bullets(text, grain, expected):
    assert names(text, grain) == expected


def test_what_holds_a_text_together_stays():
    assert without("<rules>\nOne.\n\nTwo.\n</rules>\n", ["Two"]) == "<rules>\nOne.\n\n</rules>\n"
    assert without("- a\n- b\n\nEnd.", ["b"]) == "- a\n\nEnd."


LINES = [
    "# A",
    "## A",
    "### B",
    "A",
    "A (2)",
    "",
    "- x",
    "  - y",
    "```",
    "---",
    "<t>",
    "> q",
    "\x00",
    "\x0c",
    "-",
]


@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(GRAINS))
def test_sections_never_overlap_and_each_name_removes_just_its_own(lines, end, grain):
    text = end.join(lines)
    sections = split(text, grain)
    assert all(one.end <= other.start for one, other in combinations(sections, 2))
    for each in sections:
        assert each.start < each.end
        assert without(text, [each.name]) == text[: each.start] + text[each.end :]


def switches(count):
    return Factors(Factor(f"f{n}", ["off", "on"]) for n in range(count))


@pytest.mark.parametrize("count", [1, 2, 4, 11, 15, 16, 24, 40])
def test_a_screen_is_balanced_in_every_pair_and_at_most_twice_leave_one_out(count):
    sides = list(switches(count).screen("seed").values())
    assert count < len(sides) <= 2 * count
    for a, b in combinations(range(count), 2):
        assert set(Counter((row[a], row[b]) for row in sides).values()) == {len(sides) // 4}


def test_at_once_bounds_what_an_episode_lacks_and_settled_parts_stay_in():
    assert max(row.count("off") for seed in "abcdef" for row in switches(15).screen(seed, 4)) <= 4
    block = switches(7).screen("a", settled=["f0", "f2", "f4", "f6"])
    assert len(block) == 4 and {row[::2] for row in block} == {("on",) * 4}
    assert {sides[::2] for sides in block.values()} == {"...."}
