"""The shop in the OpenAI Agents SDK, over the Responses API. Work is passed on by a handoff."""

from agents import Agent, function_tool

import pinfold
from tests.conformance.shop.tools import APP, COLLEAGUES, MODEL, declare, instructions, wrapped

TOOLS = wrapped(function_tool)

colleagues = [Agent(name, instructions=instructions(name), model=MODEL, tools=[TOOLS["refund"]]) for name in COLLEAGUES]
clerk = Agent("clerk", instructions=instructions("clerk"), model=MODEL, tools=[*TOOLS.values()], handoffs=colleagues)

app = pinfold.App(APP, [clerk, *colleagues])
declare(app, TOOLS)
