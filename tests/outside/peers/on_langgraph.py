"""LangGraph, on whole chat completions."""

import sys

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def search(query: str) -> str:
    """Look something up."""
    return f"found {query}"


model = ChatOpenAI(model="gpt-4o").bind_tools([search])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([search]))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
opening = [("system", "Answer briefly."), ("user", sys.stdin.read())]
print(graph.compile().invoke({"messages": opening})["messages"][-1].content)
