"""pydantic-ai, on a stream of chat completions."""

import sys

from pydantic_ai import Agent

agent = Agent("openai-chat:gpt-4o", instructions="Answer briefly.")


@agent.tool_plain
def search(query: str) -> str:
    """Look something up."""
    return f"found {query}"


print(agent.run_stream_sync(sys.stdin.read()).get_output())
