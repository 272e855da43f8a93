"""Fill the README's tables of results from the stores in examples/results/.

A table stands between `<!-- NAME -->` and `<!-- end -->`, and is the query of that name. The name's first
part is its store.
"""

# pyright cannot follow an editable install's mapping of folders.
# pyright: reportMissingImports=false

import re
from pathlib import Path

from whyloop.analysis import connect

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "README.md"

_EFFECT = "format('{:+.3f} [{:+.3f}, {:+.3f}]', effect, ci_low, ci_high)"
TABLES = {
    "graph": f"""
        select
            scaffold as "Scaffold",
            format('{{:.3f}}', solve_rate) as "Solve rate",
            {_EFFECT} as "Against react, with 95% interval",
            verdict as "Verdict"
        from (select scaffold, solve_rate from solve_rates)
        left join attribution('scaffold', 'react') on level = scaffold
        order by effect desc nulls first, scaffold
    """,
    "stockroom:finding": f"""
        with rates as (select components['constrain'] as constrain, solve_rate, n_tasks from solve_rates)
        select
            '`constrain` ' || constrain as "granite-4.0-350m with",
            format('{{:.0f}} of {{}}', solve_rate * n_tasks, rates.n_tasks) as "Solves",
            {_EFFECT} as "Effect, with 95% interval",
            verdict as "Verdict"
        from rates left join (select level, effect, ci_low, ci_high, verdict from attribution('constrain',
            'off')) on level = constrain
        order by constrain
    """,
    "stockroom:shares": f"""
        select
            case
                when estimand = 'gap' then '**the gap**'
                when factor = 'model' then 'the model: SmolLM3-3B for granite-4.0-350m'
                else '`' || factor || '`'
            end as "Factor",
            {_EFFECT} as "Its share, with 95% interval",
            verdict as "Verdict"
        from _attribution(
            '_unsplit',
            ['model', 'constrain', 'regenerate', 'rescue'],
            ['granite-4.0-350m-Q8_0', 'off', 'off', 'off'],
            'solved',
            null
        )
        where estimand in ('gap', 'shapley')
        order by effect desc
    """,
}
_WHERE = {"stockroom:finding": "model like 'granite%' and scaffold like '%regenerate=on,rescue=off'"}


def table(name: str) -> str:
    store = ROOT / "examples" / "results" / name.partition(":")[0]
    found = connect(store, where=_WHERE.get(name)).sql(TABLES[name])
    lines = [found.columns, ["---"] * len(found.columns), *found.fetchall()]
    return "".join(f"| {' | '.join(str(cell or '') for cell in line)} |\n" for line in lines)


def page() -> str:
    text = PAGE.read_text(encoding="utf-8")
    for name in TABLES:
        before, after = re.split(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", text, maxsplit=1)
        text = before + table(name) + after
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
