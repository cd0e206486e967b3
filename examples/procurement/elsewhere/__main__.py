"""The vendors' side of --remote: a process with its own folder, keys and Temporal server.

It takes one order a line on stdin, in place of the people who would work there, and answers each with a line.
"""

import asyncio
import json
import sys
from contextlib import redirect_stdout
from typing import Any, TextIO

import pinfold
from examples.procurement.script import SCRIPT
from examples.procurement.vendors import INVITATIONS, vendor

app = pinfold.App("vendors")
for name in INVITATIONS:
    app.agent(vendor(name), name=name)


async def obey(client: pinfold.Client, do: str, agent: str, **given: str) -> Any:
    home = client.swarm.home
    if do == "run":
        return (await (await client.start(agent, given["text"])).result()).raw
    if do == "join":
        return (await pinfold.join(given["url"], given["token"], home=home)).close()
    with pinfold.Remote.open(agent, home=home) as remote:
        if do == "check":
            return await remote.check((await remote.capabilities())[0].id, "envelope.send")
        kept = await remote.export(given["file"])
        return kept.key, kept.agent_key


async def main(home: str, answers: TextIO) -> None:
    with pinfold.Swarm.create(home) as swarm:
        async with pinfold.up(app, swarm=swarm, model=SCRIPT) as client:
            while line := await asyncio.to_thread(sys.stdin.readline):
                try:
                    answer = {"answer": await obey(client, **json.loads(line))}
                except pinfold.Denied as denied:
                    answer = {"denied": [denied.message, denied.deny_reason]}
                print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    to_the_story = sys.stdout
    with redirect_stdout(sys.stderr):
        asyncio.run(main(sys.argv[1], to_the_story))
