"""Hold one conversation on the real OpenHands SDK, which saves it. Print the totals that it reports."""

import json
import sys

from openhands.sdk import LLM, Agent, Conversation

llm = LLM(model="openai/small", base_url=sys.argv[1], api_key="none", usage_id="agent", temperature=0.5)
talk = Conversation(Agent(llm=llm, tools=[]), workspace="work", persistence_dir="logs", visualizer=None)
talk.send_message("Say done.")
talk.run()
talk.close()
usage = talk.conversation_stats.get_combined_metrics().accumulated_token_usage
print("\n" + json.dumps([usage.prompt_tokens, usage.completion_tokens]))
