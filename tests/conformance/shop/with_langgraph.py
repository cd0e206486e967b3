"""The shop as LangChain's prebuilt agents, over chat completions. Work is passed on by a tool that runs a subgraph."""

from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

import pinfold
from tests.conformance.shop.tools import APP, COLLEAGUES, MODEL, declare, instructions, wrapped

TOOLS = wrapped(tool)


def agent(name, tools):
    # Left to itself, LangGraph ends the run when a tool raises.
    middleware = [ToolErrorMiddleware(lambda error, _: str(error))]
    return create_agent(
        ChatOpenAI(model=MODEL), tools, system_prompt=instructions(name), middleware=middleware, name=name
    )


def asking(colleague):
    @tool(f"ask_{colleague.name}")
    def ask(task: str) -> str:
        """Passes a task to a colleague."""
        return colleague.invoke({"messages": [task]})["messages"][-1].text

    return ask


colleagues = [agent(name, [TOOLS["refund"]]) for name in COLLEAGUES]
asks = [asking(colleague) for colleague in colleagues]
clerk = agent("clerk", [*TOOLS.values(), *asks])

app = pinfold.App(APP, [clerk, *colleagues])
declare(app, TOOLS)
# Otherwise a crash inside a colleague leaves the outcome of the tool around it unknown, as for any tool.
for ask in asks:
    app.tool(ask, idempotent=True)
