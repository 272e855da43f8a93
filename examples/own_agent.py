"""Your own loop on the built-in helpdesk. What are its two switches worth?

Run: python examples/own_agent.py openai:MODEL@URL [STORE]
"""

import sys

from openai import OpenAI

from whyloop.analysis import attribute
from whyloop.runners import AgentTask, Study, run, switches
from whyloop.traces import Store


@switches(plan=[False, True], show_results=[True, False])
def agent(task: AgentTask, components: dict, client: OpenAI) -> str | None:
    system = "You run a helpdesk." + (" Look ids up before you use them." if components["plan"] else "")
    messages: list = [{"role": "system", "content": system}, {"role": "user", "content": task.input}]
    for _ in range(6):
        response = client.chat.completions.create(
            model=task.model, messages=messages, tools=task.tools, seed=task.seed, max_tokens=128
        )
        reply = response.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = task.call(call.function.name, call.function.arguments)
            shown = result if components["show_results"] else "Done."
            messages.append({"role": "tool", "tool_call_id": call.id, "content": shown})
    return None


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    store = Store(sys.argv[2] if len(sys.argv) > 2 else "trace-store")
    vary = {"plan": ["off", "on"], "show_results": ["off", "on"]}
    run(Study(name="own-agent", env="tools", agent=agent, models=[sys.argv[1]], vary=vary), store)
    shares = attribute(store, factors=list(vary), study="own-agent")
    shares.select("estimand, factor, n_tasks, effect, ci_low, ci_high, verdict").show()
