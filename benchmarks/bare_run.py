"""The agent of the `run` benchmark on Temporal's own plugin: python -m benchmarks.bare_run ADDRESS."""

import asyncio
import json
import sys
from datetime import timedelta

from agents import Agent, Model, ModelProvider, Runner
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.openai_agents import OpenAIAgentsPlugin
from temporalio.openai_agents.workflow import activity_as_tool
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from pinfold.adapters.openai_agents.stand_in import StandInModel
from pinfold.testing import ScriptedModel, calls

TOOL_CALLS, ANSWER, QUEUE = 20, "Done.", "bare"


def scripted() -> Model:
    lines = [*(calls("pay", amount=amount) for amount in range(TOOL_CALLS)), ANSWER]
    return StandInModel(ScriptedModel({"clerk": lines}), "clerk")


class Scripted(ModelProvider):
    def get_model(self, model_name: str | None) -> Model:
        return scripted()


@activity.defn
async def pay(amount: int) -> str:
    return f"paid {amount}"


@workflow.defn(name="BareRun")
class BareRun:
    @workflow.run
    async def run(self, input: str) -> str:
        agent = Agent("clerk", tools=[activity_as_tool(pay, start_to_close_timeout=timedelta(minutes=1))])
        return str((await Runner.run(agent, input, max_turns=TOOL_CALLS + 1)).final_output)


async def main(address: str) -> None:
    client = await Client.connect(address, plugins=[OpenAIAgentsPlugin(model_provider=Scripted())])
    # Without the sandbox, as Pinfold's worker is.
    async with Worker(
        client, task_queue=QUEUE, workflows=[BareRun], activities=[pay], workflow_runner=UnsandboxedWorkflowRunner()
    ):
        print(json.dumps({"address": address}), flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
