"""The shop as a crew, over chat completions. Work is passed on by delegating to a coworker."""

from crewai import Agent, Crew, Task
from crewai.tools import tool

import pinfold
from tests.conformance.shop.tools import APP, COLLEAGUES, MODEL, declare, instructions, wrapped

TOOLS = wrapped(tool)


def member(name, **options):
    return Agent(role=name, goal="Serve the customer.", backstory=instructions(name), llm=MODEL, **options)


clerk = member("clerk", tools=[*TOOLS.values()], allow_delegation=True, max_iter=300)
crew = Crew(
    agents=[clerk, *(member(name, tools=[TOOLS["refund"]]) for name in COLLEAGUES)],
    tasks=[Task(description="{input}", expected_output="What was done.", agent=clerk)],
)

app = pinfold.App(APP)
app.agent(crew, name="clerk")
for name in COLLEAGUES:
    app.member(crew, name)
declare(app, TOOLS)
