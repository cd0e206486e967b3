"""The job as plain Python: under Pinfold, and as a workflow with an activity for each step."""

import asyncio

from temporalio import activity, workflow
from temporalio.client import Client

import pinfold
from benchmarks.workloads import ANSWER, TIMEOUT, TOOL_CALLS, model_seconds, serve_on_temporal

app = pinfold.App("plain")


async def ask(conversation: list[str]) -> int | None:
    """The model. It names the next amount."""
    await asyncio.sleep(model_seconds(conversation[0]))
    return len(conversation) if len(conversation) <= TOOL_CALLS else None


@app.tool
async def pay(amount: int) -> str:
    return f"paid {amount}"


@app.agent
async def clerk(prompt: str) -> str:
    conversation = [prompt]
    while amount := await pinfold.once(ask, conversation):
        conversation.append(await pinfold.call(pay, amount=amount))
    return ANSWER


@workflow.defn(name="Clerk")
class Clerk:
    @workflow.run
    async def run(self, prompt: str) -> str:
        conversation = [prompt]
        while amount := await workflow.execute_activity(ask, conversation, start_to_close_timeout=TIMEOUT):
            conversation.append(await workflow.execute_activity(pay, amount, start_to_close_timeout=TIMEOUT))
        return ANSWER


async def activities(address: str, queue: str) -> None:
    defined = [activity.defn(ask), activity.defn(pay)]
    await serve_on_temporal(await Client.connect(address), queue, workflows=[Clerk], activities=defined)
