"""The texts that a screen took apart: a prompt shaded by what each part is worth, and the guilty hunks."""

import json
from collections.abc import Iterator
from itertools import groupby

from ..attribution.answer import Answer
from ..attribution.screens import Screen, cost_of, tokens_of, uses_of
from ..attribution.wording import effect_figures, effect_label, is_decided, place_of, size_figure, verdict_of
from ..connection import Row
from .effects import url_of
from .figure import Figure, Passage, Section, Source, Text, of_env
from .markup import MOST_ENVS, Link

_TITLES = {
    "system": "The system prompt",
    "tools": "The tools",
    "skills": "The skills",
    "mcp": "The MCP servers",
}


def texts(source: Source, answer: Answer) -> Section:
    figures = []
    for screen in answer.screens[:MOST_ENVS]:
        rows = [
            {
                "part": Link(effect_label(row), url_of(source, answer, row)),
                "effect": effect_figures(row),
                "verdict": verdict_of(row),
                "tokens": tokens_of(row) or None,
                "per 1,000 episodes": cost_of(row) or None,
                "used": uses_of(row) or None,
                "proposal": row["proposal"],
            }
            for _, own in screen.grouped()
            for row in own
        ]
        title = place_of(screen.rows[0]) if len(answer.screens) > 1 else ""
        sql = of_env(answer.estimate.screen_sql, screen.rows[0]["env"])
        figures.append(Figure(title, sql, rows, texts=list(_texts(source, answer, screen))))
    lead = "Green helps and red hurts: the deeper the shade, the more. A confirmed cut is struck through."
    return Section("parts", "Each part in full", lead, figures)


def charges(source: Source, answer: Answer) -> list[Figure]:
    """Show each guilty hunk, with an episode that it broke."""
    figures = []
    for sentence, lines, example in (charge for screen in answer.screens for charge in screen.charges()):
        passage = Passage("\n".join(lines))
        if example:
            url = source.link("compare", a=example["intact"], b=example["broken"])
            passage = passage._replace(about=f"It broke the episode {example['broken']}.", url=url)
        figures.append(Figure(texts=[Text(sentence, [passage])]))
    return figures


def text_of(piece: Row) -> str:
    text = piece["text"].strip("\r\n")
    if piece["source"] == "tools":
        tool = json.loads(text)
        return ": ".join(filter(None, [tool["name"], tool.get("description")]))
    if piece["source"] == "mcp":
        return f"{piece['name']}: {', '.join(tool['name'] for tool in json.loads(text))}"
    return text


def _texts(source: Source, answer: Answer, screen: Screen) -> Iterator[Text]:
    rows = {row["factor"]: row for row in screen.rows if row["effect"] is not None}
    largest = max(abs(row["effect"] or 0) for row in screen.rows) or 1
    unvaried = "not screened" if screen.is_of_hunks else "pinned"

    def passage(piece: Row) -> Passage:
        if not (row := rows.get(piece["name"])):
            return Passage(text_of(piece), unvaried if piece["is_pinned"] else None)
        # What is not shown is drawn faintly, whatever its size, and a part's own tokens are no harm.
        strength = 0 if row["better"] < 0 else 1 if is_decided(row) else 0.35
        is_cut = row["factor"] in screen.cut
        about = ", ".join(filter(None, [size_figure(row), tokens_of(row) and f"{tokens_of(row)} tokens"]))
        verdict, url = "cut" if is_cut else verdict_of(row), url_of(source, answer, row)
        return Passage(text_of(piece), verdict, about, url, strength * row["effect"] / largest, is_cut)

    for name, pieces in groupby(screen.pieces, lambda piece: piece["source"]):
        yield Text(_TITLES.get(name) or name, [passage(piece) for piece in pieces if piece["text"].strip()])
