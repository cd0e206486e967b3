import asyncio
from dataclasses import dataclass

import pytest

import pinfold
from tests.gate.rig import PERMIT


@dataclass
class Brief:
    text: str
    weight: float = 1.0


async def test_agents_attest_from_a_body_a_tool_and_outside_a_run(swarm):
    async def vouch(brief: Brief) -> str:
        return await pinfold.attest(brief, "verified")

    async def by_body(brief):
        return await pinfold.attest(brief, "verified")

    async def by_tool(brief):
        return await pinfold.call(vouch, brief=brief)

    async def reader(): ...

    async def publish(brief):
        try:
            await pinfold.send(reader, brief, tags=["verified"])
        except pinfold.Denied as denial:
            return denial.deny_reason
        return "published"

    async def editor():
        brief = Brief("Sheep stray.")
        before = await publish(brief)
        await asyncio.gather(pinfold.ask(by_body, brief), pinfold.ask(by_tool, brief))
        try:
            await pinfold.attest(brief, "verified")
        except pinfold.Denied as denial:
            return [before, denial.deny_reason, await publish(Brief("Sheep stay.")), await publish(brief)]

    app = pinfold.App("press", [editor, reader], tools=[vouch])
    for checker in (by_body, by_tool):
        app.agent(checker, listens=True, roles=["checker"])
    await swarm.deploy(app)
    swarm.govern(PERMIT, "tags: {verified: {attested_by: checker, quorum: 3}}")
    outsider = swarm.add_agent("outsider", roles=["checker"])
    first = await outsider.attest(Brief("Sheep stray."), "verified", idempotency_key="once")
    assert await outsider.attest(Brief("Sheep stray."), "verified", idempotency_key="once") == first

    assert await swarm.run(editor) == ["tag_not_attested", "tag_reserved", "tag_not_attested", "published"]

    issued = {receipt.id for receipt in swarm.receipts(kind="attestation.issue")}
    (published,) = [each for each in swarm.receipts(kind="envelope.send") if each.evidence["to"] == "reader"]
    assert len(issued) == 3
    assert issued < set(published.causes)
    with pytest.raises(pinfold.Invalid, match="the attestation is not valid"):
        await outsider.attest("verified", Brief("The arguments are swapped."))
