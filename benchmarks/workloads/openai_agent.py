"""The job as an OpenAI agent: under Pinfold, on Temporal's own plugin, and on DBOS."""

import asyncio

from agents import Agent, Model, ModelProvider, Runner, function_tool
from temporalio import activity, workflow
from temporalio.client import Client

import pinfold
from benchmarks.workloads import ANSWER, TIMEOUT, TOOL_CALLS, TURNS, model_seconds, serve_on_stdin, serve_on_temporal
from pinfold.adapters.openai_agents.stand_in import StandInModel
from pinfold.app.stand_in import Move, Turn
from pinfold.testing import calls


class Script(ModelProvider):
    async def move(self, turn: Turn) -> Move:
        await asyncio.sleep(model_seconds(turn.input))
        return (calls("pay", amount=turn.step),) if turn.step < TOOL_CALLS else ANSWER

    def get_model(self, model_name: str | None = None) -> Model:
        return StandInModel(self, "clerk")


async def pay(amount: int) -> str:
    return f"paid {amount}"


app = pinfold.App("run", [Agent("clerk", tools=[function_tool(pay)], model=Script().get_model())])


@workflow.defn(name="Clerk")
class Clerk:
    @workflow.run
    async def run(self, prompt: str) -> str:
        from temporalio.openai_agents.workflow import activity_as_tool

        agent = Agent("clerk", tools=[activity_as_tool(pay, start_to_close_timeout=TIMEOUT)])
        return str((await Runner.run(agent, prompt, max_turns=TURNS)).final_output)


async def temporal_plugin(address: str, queue: str) -> None:
    from temporalio.openai_agents import OpenAIAgentsPlugin

    client = await Client.connect(address, plugins=[OpenAIAgentsPlugin(model_provider=Script())])
    await serve_on_temporal(client, queue, workflows=[Clerk], activities=[activity.defn(pay)])


async def dbos() -> None:
    from dbos import DBOS
    from dbos_openai_agents import DBOSRunner

    DBOS(config={"name": "clerk", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})
    agent = Agent("clerk", tools=[function_tool(DBOS.step()(pay))], model=Script().get_model())

    @DBOS.workflow()
    async def run(prompt: str) -> str:
        return str((await DBOSRunner.run(agent, prompt, max_turns=TURNS)).final_output)

    DBOS.launch()
    await serve_on_stdin(run)
