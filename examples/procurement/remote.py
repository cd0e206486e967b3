"""The buyer's side of --remote: the vendors join over HTTP, and one of them then proves its bid."""

import asyncio
import json
import shlex
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections import Counter
from pathlib import Path
from typing import Any

import pinfold
from examples.procurement.app import TO_INTAKE, with_buyer
from examples.procurement.bidding import a_round_of_bids
from examples.procurement.driving import order
from examples.procurement.vendors import INVITATIONS
from examples.story import Story

buyer_alone = with_buyer(pinfold.App("procurement"))


class RemoteVendors:
    def __init__(self, process: Process, home: Path) -> None:
        self.home = home
        self._process = process

    async def run(self, vendor: str, text: str) -> str:
        return str(await self.ask("run", vendor, text=text))

    async def check(self, vendor: str) -> None:
        await self.ask("check", vendor)

    async def ask(self, do: str, agent: str, **given: str) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps({"do": do, "agent": agent, **given}).encode() + b"\n")
        if not (line := await self._process.stdout.readline()):
            raise pinfold.Unavailable("the vendors' process has ended")
        if "denied" in (said := json.loads(line)):
            raise pinfold.Denied(*said["denied"])
        return said["answer"]

    async def dismiss(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        await self._process.wait()


class RemoteStory:
    vendors: RemoteVendors

    def invite(self, swarm: pinfold.Swarm) -> None:
        self._tokens = {name: swarm.invite(name, roles=["vendor"]) for name in INVITATIONS}

    async def plot(self, story: Story, client: pinfold.Client) -> Counter[str]:
        swarm, home = client.swarm, Path(tempfile.mkdtemp(prefix="pinfold-vendors-"))
        gateway = await story.props.enter_async_context(pinfold.serve(swarm))
        # In a session of its own, so that Ctrl-C reaches only this process, which then dismisses it.
        command = sys.executable, "-m", "examples.procurement.elsewhere", str(home)
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, start_new_session=True)
        self.vendors = RemoteVendors(process, home)
        story.props.push_async_callback(self.vendors.dismiss)

        story.phase(f"The vendors join through {gateway.url}")
        story.say(f"They run in another process, always scripted, with their own keys and Temporal server in {home}")
        for name, rfps in INVITATIONS.items():
            await self.vendors.ask("join", name, url=gateway.url, token=self._tokens[name])
            for rfp in rfps:
                swarm.issue(name, TO_INTAKE, only_if_tagged=[f"rfp:{rfp}"])
        return await a_round_of_bids(story, client, self.vendors)

    async def sequel(self, story: Story, client: pinfold.Client) -> pinfold.Client:
        story.phase("Gamma asks a question, and waits for the answer at home")
        await order(story, client, "vendor_gamma", "Ask about RFP-202: When does it close?", vendors=self.vendors)
        calls = [each.agent for each in client.swarm.receipts(kind="tool.call") if each.agent in INVITATIONS]
        story.check("The vendors' tool calls that the buyer knows of", calls, [])

        story.phase("Gamma proves its bid to a third party, who has only its bundle, its key and the buyer's")
        file = self.vendors.home / "vendor_gamma.jsonl"
        key, own = await self.vendors.ask("export", "vendor_gamma", file=str(file))
        story.check("The key that gamma holds is the buyer's", key == client.swarm.verifier_key(), True)
        report = pinfold.verify_bundle(file, key, agent_keys={"vendor_gamma": [own]})
        story.say(f"Verified {report.receipts} receipts of {report.party}, from a log of {report.size}.")
        time, bid = _first_envelope(file)
        story.say(f"The buyer's log took it at {time}, signed by gamma.")
        story.check("The bid", bid, {"amount": 175000, "delivery_days": 120})
        text = file.read_text(encoding="utf-8")
        story.check(
            "Rivals named in the bundle", [name for name in ("vendor_alpha", "vendor_beta") if name in text], []
        )
        command = "pinfold", "verify", str(file), "--key", key, "--agent-key", f"vendor_gamma={own}"
        story.say(f"Check it yourself with: {shlex.join(command)}")
        return client


def _first_envelope(bundle: Path) -> tuple[str, Any]:
    """Its time, and its payload, which is on the line after its receipt."""
    records = [json.loads(line) for line in bundle.read_bytes().splitlines()]
    sent = next(number for number, record in enumerate(records) if record.get("kind") == "envelope.send")
    return records[sent]["time"], json.loads(records[sent + 1]["body"])
