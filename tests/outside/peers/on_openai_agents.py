"""The OpenAI Agents SDK, which speaks Responses."""

import sys

from agents import Agent, Runner, function_tool


@function_tool
def search(query: str) -> str:
    """Look something up."""
    return f"found {query}"


agent = Agent(name="clerk", instructions="Answer briefly.", tools=[search])
print(Runner.run_sync(agent, sys.stdin.read()).final_output)
