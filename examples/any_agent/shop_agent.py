"""An agent on the OpenAI Agents SDK that knows nothing of whyloop: echo QUESTION | python shop_agent.py"""

import sys

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

set_default_openai_api("chat_completions")  # Local servers speak these, and seldom Responses.
set_tracing_disabled(True)

STOCK = {"lamp": 17, "kettle": 42, "chair": 8, "mirror": 23, "clock": 61, "rug": 35, "vase": 54, "fan": 29}
AISLES = {"lamp": 12, "kettle": 31, "chair": 26, "mirror": 19, "clock": 44, "rug": 15, "vase": 37, "fan": 22}


@function_tool
def stock(item: str) -> str:
    """How many of an item the shop has."""
    return str(STOCK.get(item.lower().removesuffix("s"), "No such item."))


@function_tool
def aisle(item: str) -> str:
    """The aisle in which an item is."""
    return str(AISLES.get(item.lower().removesuffix("s"), "No such item."))


agent = Agent(name="clerk", instructions="You work in a shop.", tools=[stock, aisle])
print(Runner.run_sync(agent, sys.stdin.read(), max_turns=4).final_output)
