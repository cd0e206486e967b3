"""The job as a CrewAI crew: under Pinfold, and as a whole inside one activity."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool
from temporalio import activity, workflow
from temporalio.client import Client

import pinfold
from benchmarks.workloads import ANSWER, TIMEOUT, TOOL_CALLS, model_seconds, serve_on_temporal


class Script(BaseLLM):
    def supports_function_calling(self) -> bool:
        return True

    def get_input_tokens_count(self, *_: Any, **__: Any) -> int:
        return 100

    def call(self, messages: Any, *_: Any, **__: Any) -> Any:
        time.sleep(model_seconds(messages[1]["content"]))
        paid = sum(message["role"] == "tool" for message in messages)
        call = {"id": f"call_{paid}", "function": {"name": "pay", "arguments": json.dumps({"amount": paid})}}
        return [call] if paid < TOOL_CALLS else ANSWER


@tool
def pay(amount: int) -> str:
    """Pays an amount."""
    return f"paid {amount}"


model = Script(model="script", context_window_size=1_000_000)
clerk = Agent(role="Clerk", goal="Pay.", backstory="You work in accounts.", tools=[pay], llm=model)
crew = Crew(name="clerk", agents=[clerk], tasks=[Task(description="{input}", expected_output="A word.", agent=clerk)])
app = pinfold.App("crew", [crew])


@activity.defn
def kick_off(prompt: str) -> str:
    return str(crew.copy().kickoff({"input": prompt}))


@workflow.defn(name="Clerk")
class Clerk:
    @workflow.run
    async def run(self, prompt: str) -> str:
        return await workflow.execute_activity(kick_off, prompt, start_to_close_timeout=TIMEOUT)


async def one_activity(address: str, queue: str) -> None:
    client, threads = await Client.connect(address), ThreadPoolExecutor(100)
    await serve_on_temporal(client, queue, workflows=[Clerk], activities=[kick_off], activity_executor=threads)
