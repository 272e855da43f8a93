"""The Anthropic SDK's own tool runner, on a stream of Messages."""

import sys

from anthropic import Anthropic, beta_tool


@beta_tool
def search(query: str) -> str:
    """Look something up."""
    return f"found {query}"


runner = Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-4-5",
    max_tokens=1000,
    system="Answer briefly.",
    tools=[search],
    messages=[{"role": "user", "content": sys.stdin.read()}],
    stream=True,
)
print(runner.until_done().content[-1].text)
