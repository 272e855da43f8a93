"""What the studies in this folder are made of. Arms hash this file, so it must never be edited."""

import json

from whyloop.runners import Abilities, Reply, Scripted, Tools, switches


def get_price(item: str) -> str:
    """Look up a price."""
    return f"{item} costs {len(item)}"


def says_the_price(case, calls, answer):
    return "costs" in answer


def environment():
    cases = [{"id": item, "utterance": f"Price of {item}?"} for item in ("tea", "rice", "bread")]
    return Tools([get_price], cases, scorer=says_the_price, name="shop")


def text_model():
    def reply(request):
        history = request.prompt.rpartition("Price of ")[2]
        call = json.dumps({"name": "get_price", "arguments": {"item": history.partition("?")[0]}})
        if "<tool_response>" in history:
            return "It costs little." if "costs" in history else "I forget."
        return f"<tool_call>{call}</tool_call>" if "rejected" in history else "<tool_call>{"

    return reply


def chat_model():
    def reply(request):
        last = request.messages[-1]
        if last["role"] == "tool":
            return last["content"]
        call = {"id": "c1", "name": "get_price", "arguments": '{"item": "tea"}'}
        return Reply(calls=[call], reasoning="Look it up.")

    return Scripted(reply, "chat", Abilities(text=False, native_tools=True))


def reader():
    def reply(request):
        cue = request.prompt.rsplit("\n", 1)[1]
        action = "Search[Lode]" if cue.endswith(" 1:") else "Finish[the sea]"
        if cue in ("Thought:", "Answer:"):
            return " Rivers do.\nAnswer: the sea" if cue == "Thought:" else " the sea"
        return f" Look.\nAction: {action}" if cue.startswith("Thought") else f" {action}"

    return reply


@switches(polite=[False, True])
def agent(task, components, client):
    return task.call("get_price", {"item": task.id}) + ", thanks" * components["polite"]
