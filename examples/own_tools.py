"""Your own functions as tools, with your own scorer. Is it the retries or the constraint that helps?

Run: python examples/own_tools.py MODEL [STORE], where MODEL is a .gguf file or openai:MODEL@URL.
"""

import sys

from whyloop.analysis import attribute
from whyloop.runners import Study, Tools, run
from whyloop.traces import Store


class Helpdesk:
    """Each episode gets a new one. Its public methods are the tools."""

    def __init__(self) -> None:
        self._open = {"T-481": "printer jams", "T-517": "VPN drops"}

    def get_tickets(self) -> list[dict[str, str]]:
        """List the open tickets."""
        return [{"id": key, "title": title} for key, title in self._open.items()]

    def close_ticket(self, ticket_id: str) -> str:
        """Close a ticket."""
        return f"Closed: {self._open.pop(ticket_id)}"


CASES = [
    {"id": "by-id", "utterance": "Close ticket T-517.", "closes": ["T-517"]},
    {"id": "by-title", "utterance": "Close the printer ticket.", "closes": ["T-481"]},
    {"id": "thanks", "utterance": "Thanks, that is all.", "closes": []},
]


def closed_the_right_ones(case: dict, calls: list, answer: str) -> bool:
    done = [call for call in calls if call.name == "close_ticket" and not call.is_error]
    return bool(answer) and [call.arguments["ticket_id"] for call in done] == case["closes"]


env = Tools(Helpdesk, CASES, scorer=closed_the_right_ones, name="helpdesk", side_effects=False)

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    store = Store(sys.argv[2] if len(sys.argv) > 2 else "trace-store")
    vary = {"regenerate": ["on", "off"], "constrain": ["on", "off"]}
    limits = {"max_steps": 3, "max_new_tokens": 48}
    run(Study(env=env, models=[sys.argv[1]], vary=vary, set=limits), store)
    shares = attribute(store, factors=list(vary))
    shares.select("estimand, factor, n_tasks, effect, ci_low, ci_high, verdict").show()
