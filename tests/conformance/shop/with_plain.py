"""The shop in plain Python. Such an agent has no model of its own, so this loop asks one through a tool.

The loop's retries and its reading of advice are therefore the user's code; all that they rest on is Pinfold's.
"""

import asyncio
import json
import os
import urllib.request

import pinfold
from tests.conformance.shop.tools import APP, COLLEAGUES, MODEL, declare, instructions, wrapped

TOOLS = wrapped(lambda function: function)
# A tool's arguments are limited in size, so the model sees only the start of a long result.
SHOWN = 1000

app = pinfold.App(APP, tools=[tool for name, tool in TOOLS.items() if name != "restock"])


@app.tool(idempotent=True)
def ask_model(conversation: list[dict]) -> dict:
    agent = pinfold.current().agent
    with pinfold.Swarm.open() as swarm:
        advice = [each.payload for each in swarm.inbox(agent) if each.performative is pinfold.Performative.ADVISE]
    system = {"role": "system", "content": " ".join([instructions(agent), *map(str, advice)])}
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": MODEL, "messages": [system, *conversation]}).encode(),
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


async def think(conversation):
    for _ in range(int(os.environ["PINFOLD_MODEL_ATTEMPTS"])):
        try:
            return await pinfold.call(ask_model, conversation=conversation)
        except pinfold.ToolFailed as error:
            failure = error
            if "Error 401" in str(error):
                break
    raise RuntimeError(f"the model failed: {failure}") from failure


async def carry_out(call):
    name = call["function"]["name"]
    try:
        arguments = json.loads(call["function"]["arguments"])
        if (colleague := name.removeprefix("ask_")) in COLLEAGUES:
            result = (await pinfold.ask(colleague, arguments["task"])).payload
        else:
            result = await pinfold.call(TOOLS.get(name, name), **arguments)
    except (pinfold.Denied, pinfold.ToolFailed, pinfold.Invalid, ValueError) as error:
        result = str(error)
    return {"role": "tool", "tool_call_id": call["id"], "content": result[:SHOWN]}


async def work(task):
    conversation = [{"role": "user", "content": task}]
    while (message := await think(conversation)).get("tool_calls"):
        conversation += [message, *await asyncio.gather(*map(carry_out, message["tool_calls"]))]
    return message["content"]


@app.agent
async def clerk(task: str) -> str:
    return await work(task)


@app.agent(listens=True)
async def specialist(task: str) -> str:
    return await work(task)


@app.agent(listens=True)
async def auditor(task: str) -> str:
    return await work(task)


declare(app, TOOLS)
