"""Plain agents, each with one habit that the command line must cope with."""

import subprocess
import sys
import time

import pinfold

print("the app is loading")
app = pinfold.App("desk")


@app.tool
def chatter() -> None:
    print("the tool is talking")
    subprocess.run([sys.executable, "-c", "print('its child is talking')"], check=True)


@app.tool
def explode(text: str) -> None:
    raise ValueError(text)


@app.agent
async def echo(text: str) -> str:
    return text


@app.agent
async def witness(numbers: list[int]) -> dict:
    await pinfold.call(chatter)
    now = pinfold.current()
    return {"sum": sum(numbers), "session": now.session, "user": now.on_behalf_of, "context": now.context}


@app.agent
async def clumsy(text: str) -> None:
    await pinfold.call(explode, text=text)


@app.agent
async def sleeper(span: str) -> None:
    await pinfold.sleep(span)


@app.agent
async def blocker(text: str) -> str:
    time.sleep(3)
    return text
