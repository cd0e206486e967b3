"""Temporal's history names each call, send and handoff with its receipts, and holds no content."""

import json

import pytest

import pinfold
from tests.conformance.frameworks import TASK
from tests.provider import Call, Held, calling

# Every piece of content has this in it.
MARKER = "zqsecret"


async def all_that_temporal_tells(rig):
    """Of every workflow that is open or has ended: its events, memo, pending activities, and answers to queries."""
    told, started = [], {receipt.run for receipt in rig.receipts("run.start")}
    workflows = {run.workflow_id for run in rig.swarm.runs() if run.id in started}
    for handle in map(rig.temporal.get_workflow_handle, workflows):
        told += [*(await handle.fetch_history()).events, (await handle.describe()).raw_description]
        told += [await handle.query("status"), await handle.query("__temporal_workflow_metadata")]
    return "\n".join(map(str, told))


async def entered_steps(rig, workflow_id):
    """The name and the result of each local activity."""
    events = (await rig.temporal.get_workflow_handle(workflow_id).fetch_history()).events
    markers = [each.marker_recorded_event_attributes.details for each in events]
    return [
        (json.loads(details["data"].payloads[0].data)["activity_type"], json.loads(details["result"].payloads[0].data))
        for details in markers
        if "result" in details and details["result"].payloads[0].data.startswith(b"{")
    ]


async def approval_of(rig, run):
    await rig.until(lambda: rig.swarm.approvals() or rig.endings())
    (approval,) = rig.swarm.approvals() or [await run.result()]
    assert not isinstance(approval, str), "the run ended without asking"
    return approval


def refund(order, amount=5):
    return calling("refund", order=order, amount=amount)


async def test_no_history_holds_content(rig, framework):
    whose = {"session": f"chat-{MARKER}", "on_behalf_of": f"{MARKER}@example.com", "stream": True}
    whose |= {"context": {MARKER: MARKER}}
    delegating = framework.delegating("specialist")
    delegating = Call(delegating.tool, delegating.arguments.replace(TASK, MARKER))
    calls = [refund(MARKER), refund(MARKER, 500), refund(MARKER, MARKER), calling("ship", order=MARKER)]
    calls += [calling("announce", order=MARKER, to="manager"), calling(MARKER), refund(f"asked-{MARKER}")]
    rig.provider.answers += [*calls, delegating, f"Seen to, {MARKER}."]
    rig.provider.script = lambda _: f"Done, {MARKER}."

    run = await rig.start(f"I am {MARKER}." + " Help." * 7000, idempotency_key=MARKER, **whose)
    approval = await approval_of(rig, run)
    while_waiting = await all_that_temporal_tells(rig)
    rig.approver.reject(approval, f"Not for {MARKER}.")
    assert MARKER in await rig.result(run)

    rig.provider.answers.append((401, {"error": {"message": f"No key for {MARKER}."}}))
    with pytest.raises(pinfold.RunFailed, match="401"):
        await rig.result(await rig.start(MARKER, **whose))

    rig.provider.answers.append(held := Held(MARKER))
    cancelled = await rig.start(MARKER, **whose)
    await rig.until(held.arrived.is_set)
    while_working = await all_that_temporal_tells(rig)
    await cancelled.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await rig.result(cancelled)
    held.release()

    told = "\n".join([while_waiting, while_working, await all_that_temporal_tells(rig)])
    assert "clerk calls refund" in told
    assert [line[:300] for line in told.splitlines() if MARKER in line or "ExternalStorage" in line] == []


async def test_a_plain_clients_run_has_its_input_and_output_there_and_no_more(rig):
    rig.provider.answers += [refund(MARKER), "Done, zqoutput."]
    request = {"agent": "clerk", "input": "I am zqinput."}

    ended = await rig.temporal.execute_workflow("AgentRun", request, id="plain", task_queue=rig.folder.name)

    assert ended["output"] == "Done, zqoutput."
    told = await all_that_temporal_tells(rig)
    assert ("zqinput" in told, "zqoutput" in told, MARKER in told) == (True, True, False)


async def test_each_call_send_and_handoff_is_entered_by_name_with_its_receipts(rig, framework):
    announce = calling("announce", order="A1", to="manager")  # It sends from its own code.
    rig.provider.answers += [refund("A1"), refund("A2", 500), refund("asked-A3"), announce]
    rig.provider.answers += [framework.delegating("specialist"), refund("A4")]
    run = await rig.start()
    rig.approver.approve(await approval_of(rig, run))
    await rig.result(run)

    steps = [(name, result["receipts"]) for name, result in await entered_steps(rig, run.id) if "verdict" in result]

    told = [(name, [each["kind"] for each in receipts]) for name, receipts in steps if "ask_model" not in name]
    assert told[:2] == [
        ("clerk calls refund", ["tool.call", "tool.result"]),
        ("clerk calls refund: denied (forbid_rule_matched)", ["constitution.evaluate.deny"]),
    ]
    assert (told[2][0], told[2][1][0], told[2][1][-1]) == ("clerk calls refund", "approval.request", "tool.result")
    names = {
        receipt.id: set() for kind in ("tool.call", "envelope.send") for receipt in rig.receipts(kind, run=run.run_id)
    }
    for name, receipts in steps:
        for receipt in receipts:
            names.get(receipt["id"], set()).add(name)
    for call in rig.receipts("tool.call", run=run.run_id):
        assert f"{call.agent} calls {call.evidence['tool']}" in names[call.id]
    mail, handoff = rig.receipts("envelope.send", run=run.run_id)
    assert "clerk sends to manager" in names[mail.id]
    assert names[handoff.id] & {"clerk hands off to specialist", "clerk asks specialist"}
