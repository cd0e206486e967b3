"""The shop as LangChain's prebuilt agents, over chat completions. Work is passed on by a tool that runs a subgraph."""

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import pinfold
from tests.conformance.shop.tools import APP, COLLEAGUES, MODEL, declare, instructions, wrapped

TOOLS = wrapped(tool)


@wrap_tool_call
def telling_the_model(request, handler):
    """Left to itself, LangGraph ends the run when a tool raises."""
    try:
        return handler(request)
    except RuntimeError as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


def agent(name, tools):
    model = ChatOpenAI(model=MODEL)
    return create_agent(model, tools, system_prompt=instructions(name), middleware=[telling_the_model], name=name)


def asking(colleague):
    @tool(f"ask_{colleague.name}")
    def ask(task: str) -> str:
        """Passes a task to a colleague."""
        return colleague.invoke({"messages": [task]})["messages"][-1].text

    return ask


colleagues = [agent(name, [TOOLS["refund"]]) for name in COLLEAGUES]
clerk = agent("clerk", [*TOOLS.values(), *map(asking, colleagues)])

app = pinfold.App(APP, [clerk, *colleagues])
declare(app, TOOLS)
