"""Runs that a release left open are finished by today's code, on a real Temporal server, with each effect once."""

import asyncio
import re
from collections import Counter
from datetime import timedelta

import pytest
from langgraph.types import Command

from tests.cli.conftest import temporal  # noqa: F401
from tests.released.runs import shop, snapshot

RELEASES = sorted(each for each in snapshot.KEPT.iterdir() if each.name.isdigit())
each_release = pytest.mark.parametrize("release", RELEASES, ids=[each.name for each in RELEASES])
# Longer than the runs sleep, and shorter than any expiry.
DOWNTIME = timedelta(hours=1)
KINDS = ("plain", "openai", "graph", "crew")


def said(result):
    """The last words of a run, from its framework's own kind of result."""
    return result["messages"][-1].text if isinstance(result, dict) else str(getattr(result, "final_output", result))


def orders_in(texts):
    return list(dict.fromkeys(shop.order_in(text) for text in texts if "-session-" in text))


async def end_the_waits(swarm, client, runs):
    """Does what each run waits for. The runs that this starts are put in `runs`."""
    for approval in (approvals := swarm.approvals()):
        swarm.person("finance-lead").approve(approval)
    assert sorted(each.content["order"] for each in approvals) == sorted(
        ["workflow-approval", *(order for order in runs if order.endswith("-approval"))]
    )

    for question in swarm.inbox("supplier"):
        await swarm.agent("supplier").send(question.sender, "in stock", in_reply_to=question.id)
    answers = {runs["graph-person"].run_id: True, runs["crew-person"].run_id: ""}
    for prompt in swarm.prompts():
        swarm.answer(prompt.id, answers.pop(prompt.run))
    assert answers == {}

    (unknown,) = swarm.unknown_outcomes()
    swarm.resolve(unknown.id, happened=False)
    for order, run in runs.items():
        if order.endswith(("-failed", "-unknown")):
            runs[order] = await client.retry(run.id, rerun_tool=order == "plain-failed")

    turn = {"context": shop.Visit(), "on_behalf_of": "customer-1"}
    runs["graph-interrupted"] = await client.start("graph", Command(resume=True), session="graph-interrupted", **turn)
    for kind in KINDS:
        order = f"{kind}-session-next"
        runs[order] = await client.start(kind, order, session=f"{kind}-chat", **turn)


@each_release
@pytest.mark.timeout(240)
@pytest.mark.usefixtures("temporal")
async def test_the_open_runs_of_a_release_finish_with_each_effect_once(release, database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shop.MODEL, "turns", [])
    kept = release / ("postgresql" if database_url else "sqlite")
    workflows = snapshot.manifest(kept)["workflows"]
    own = [order for order in workflows if order.startswith("workflow-")]

    with await snapshot.restore(kept, database_url, DOWNTIME) as swarm:
        async with snapshot.running(swarm) as (server, client):
            runs = {order: await client.attach(id) for order, id in workflows.items() if order not in own}
            await end_the_waits(swarm, client, runs)
            async with shop.own_worker(server, swarm), asyncio.timeout(180):
                results = {order: await run.result() for order, run in runs.items()}
                results |= {order: await server.get_workflow_handle(order).result() for order in own}
            contexts = {order: (await run.context()).done for order, run in runs.items()}
        paid = [each for each in swarm.receipts(kind="tool.result") if each.evidence["status"] == "returned"]
        assert swarm.verify().size > len(paid)

    effects = shop.EFFECTS.read_text().splitlines()
    assert Counter(effects) == {f"{verb} {order}": 1 for order in results for verb in ("reserve", "pay")}
    assert len(paid) == len(effects)
    for order, result in results.items():
        assert f"Done: pay {order}" in said(result)
    # An MCP server has no context, and a thread's next turn starts from a new one.
    exceptions = {"mcp-approval": [], "graph-interrupted": ["pay"]}
    assert contexts == {order: exceptions.get(order, ["reserve", "pay"]) for order in runs}

    for kind in KINDS:
        turns = [f"{kind}-session-{turn}" for turn in ("first", "approval", "queued", "next")]
        assert orders_in(effect for effect in effects if effect.startswith(f"pay {kind}")) == turns
        if kind == "openai":
            assert orders_in(map(str, results[turns[-1]].to_input_list())) == turns
        if kind == "graph":
            assert orders_in(message.text for message in results[turns[-1]]["messages"]) == turns

    # A model that had answered is not asked again.
    opening = (turn for turn in shop.MODEL.turns if turn.agent in ("openai", "mcp") or "Reserve" in turn.input)
    assert {shop.order_in(turn.input) for turn in opening if turn.step == 0} == {
        f"{kind}-session-{turn}" for kind in ("openai", "crew") for turn in ("queued", "next")
    }


@pytest.mark.parametrize(
    "kept",
    [each.parent for each in sorted(snapshot.KEPT.parent.rglob("manifest.json"))],
    ids=lambda kept: f"{kept.parent.name}-{kept.name}",
)
def test_each_kept_run_has_its_history_and_nothing_names_a_machine(kept):
    assert snapshot.histories(kept).keys() == snapshot.manifest(kept)["workflows"].keys()

    for file in kept.glob("*.xz"):
        text = snapshot.read(file)
        blobs = (bytes.fromhex(digits).decode("latin-1") for digits in re.findall(r"(?:[0-9a-fA-F]{2}){40,}", text))
        text = "\n".join([text, *blobs])
        assert re.findall(r"/(?:tmp|home|root|Users|work|var|usr)/\S*|site-packages", text) == []
        assert re.findall(r"\d{3}@(?!recorder|x+\b)[a-z][\w.-]+", text) == []
