"""The job as a LangGraph graph: under Pinfold, on Temporal's own plugin, and with LangGraph's SQLite checkpointer."""

import asyncio
import secrets
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from temporalio import workflow
from temporalio.client import Client

import pinfold
from benchmarks.workloads import ANSWER, TIMEOUT, TOOL_CALLS, model_seconds, serve_on_stdin, serve_on_temporal


class Script(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "script"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        raise NotImplementedError("the graph is async")

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        await asyncio.sleep(model_seconds(messages[0].text))
        paid = len(messages) // 2
        call = {"name": "pay", "args": {"amount": paid}, "id": f"call_{paid}"}
        message = AIMessage("", tool_calls=[call]) if paid < TOOL_CALLS else AIMessage(ANSWER)
        return ChatResult(generations=[ChatGeneration(message=message)])


@tool
async def pay(amount: int) -> str:
    """Pays an amount."""
    return f"paid {amount}"


model = Script()


async def ask(state: MessagesState) -> dict[str, Any]:
    # Temporal's plugin hands a node its messages as dicts.
    return {"messages": [await model.ainvoke(convert_to_messages(state["messages"]))]}


async def call_tool(state: MessagesState) -> dict[str, Any]:
    """In the place of a `ToolNode`, which cannot be an activity."""
    (asked,) = convert_to_messages(state["messages"][-1:])
    return {"messages": [await pay.ainvoke(asked.tool_calls[0])]}


async def next_node(state: MessagesState) -> str:
    return "tools" if state["messages"][-1].tool_calls else END


def builder(tools: Any, **metadata: Any) -> StateGraph:
    graph = StateGraph(MessagesState)
    graph.add_node("model", ask, metadata=dict(metadata)).add_node("tools", tools, metadata=dict(metadata))
    return graph.add_edge(START, "model").add_conditional_edges("model", next_node).add_edge("tools", "model")


app = pinfold.App("graph", [builder(ToolNode([pay])).compile(name="clerk")])


@workflow.defn(name="Clerk")
class Clerk:
    @workflow.run
    async def run(self, prompt: str) -> str:
        from temporalio.langgraph import graph

        return str((await graph("clerk").compile().ainvoke({"messages": [prompt]}))["messages"][-1].text)


async def temporal_plugin(address: str, queue: str) -> None:
    from temporalio.contrib.pydantic import pydantic_data_converter
    from temporalio.langgraph import LangGraphPlugin

    plugin = LangGraphPlugin({"clerk": builder(call_tool, execute_in="activity", start_to_close_timeout=TIMEOUT)})
    client = await Client.connect(address, data_converter=pydantic_data_converter)
    await serve_on_temporal(client, queue, workflows=[Clerk], plugins=[plugin])


async def checkpointer() -> None:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as saver:
        graph = builder(ToolNode([pay])).compile(checkpointer=saver)

        async def run(prompt: str) -> str:
            config = {"configurable": {"thread_id": secrets.token_hex(8)}}
            # By default a node starts before the one before it is on disk.
            return str((await graph.ainvoke({"messages": [prompt]}, config, durability="sync"))["messages"][-1].text)

        await serve_on_stdin(run)
