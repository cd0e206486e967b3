"""Generated agents of every kind, interrupted at every step.

No effect happens twice, and each run either ends as it would have undisturbed, or stops and names the cause.
`GENERATED_SEEDS=7,20-60` tries other seeds. Every third one makes a careless program.
"""

import asyncio
import os
import re
from collections import Counter
from pprint import pformat

import pytest

import pinfold
from tests.cli.conftest import temporal  # noqa: F401
from tests.resuming.generated.agents import Shop
from tests.resuming.generated.crashes import Crashes
from tests.resuming.generated.programs import Generator, count, expected, new_context, reports_in

_RANGES = [each.split("-") for each in os.environ.get("GENERATED_SEEDS", "2,102-103").split(",")]
SEEDS = [seed for ends in _RANGES for seed in range(int(ends[0]), int(ends[-1]) + 1)]
AT_ONCE = 6
PATIENCE_SECONDS = 20
SETTINGS = {"resume_timeout": "2s", "tool_attempts": 100, "model_attempts": 100, "max_turns": 30}


@pytest.mark.timeout(280)
@pytest.mark.usefixtures("temporal")
@pytest.mark.parametrize(
    "seeds",
    [SEEDS[at : at + AT_ONCE] for at in range(0, len(SEEDS), AT_ONCE)],
    ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}",
)
@pytest.mark.parametrize("kind", ["plain", "openai", "graph", "crew"])
async def test_an_interrupted_run_ends_as_if_undisturbed_or_names_what_stopped_it(kind, seeds, tmp_path, monkeypatch):
    programs = [Generator(seed, has_model=kind != "plain").program() for seed in seeds]
    crashes = Crashes(monkeypatch, programs)
    shop, endings = Shop(kind, programs, crashes.point), Counter()

    async def until_every_point_is_struck(program):
        """The last run is one that met no new point, and so was undisturbed."""
        while True:
            run = await client.start(program.name, "Go.", context=new_context())
            try:
                endings[await check(shop, crashes, swarm, program, run)] += 1
            except Exception as error:
                error.add_note(f"{pformat(program, width=120)}\nStruck {pformat(crashes.struck[run.run_id])}")
                raise
            if not (crashes.struck[run.run_id] or run.run_id in crashes.spared):
                return

    with pinfold.Swarm.create(tmp_path / "swarm", **SETTINGS) as swarm:
        async with pinfold.up(shop.app, swarm=swarm, model=shop) as client:
            (rules := tmp_path / "rules.cedar").write_text(shop.constitution)
            swarm.activate(rules)
            swarm.add_person("dana", ["approver"])
            approving = asyncio.create_task(approve_everything(swarm))
            # A careless program needs a run for most points, and each waits for `resume_timeout`.
            lanes = [program for program in programs for _ in range(6 if program.is_careless else 1)]
            failures = await asyncio.gather(*map(until_every_point_is_struck, lanes), return_exceptions=True)
            approving.cancel()

    print(f"{sum(map(len, crashes.struck.values()))} interruptions; runs: {dict(endings)}")
    if failures := list(filter(None, failures)):
        raise ExceptionGroup("some runs broke the promise", failures)


async def approve_everything(swarm):
    while True:
        for approval in swarm.approvals():
            await asyncio.to_thread(swarm.person("dana").approve, approval)
        await asyncio.sleep(0.2)


async def result_of(run, struck):
    """A run may take long, but fails the test if it comes to no new point for a while."""
    result, seen = asyncio.ensure_future(run.result()), None
    try:
        while not result.done():
            assert seen != len(struck), f"it hangs: {await run.status()}"
            seen = len(struck)
            await asyncio.wait([result], timeout=PATIENCE_SECONDS)
        return result.result()
    finally:
        result.cancel()


async def check(shop, crashes, swarm, program, run):
    """Returns how the run ended."""
    try:
        result, error = await result_of(run, crashes.struck[run.run_id]), None
    except pinfold.PinfoldError as stopped:
        result, error = None, stopped
    effects, was_struck, cut_off = shop.effects[run.run_id], crashes.struck[run.run_id], crashes.cut_off[run.run_id]
    sent = {each.evidence["envelope"] for each in swarm.receipts(kind="envelope.send", run=run.run_id)}
    mail = [each.payload for name in ("reader", "measurer") for each in swarm.inbox(name, 10**6) if each.id in sent]

    # An idempotent call that was cut off runs again, with the same key and arguments.
    once = [effect for key, effect in dict.fromkeys(effects) if effect[0] == "stock" and key in cut_off]
    once += [effect for key, effect in effects if not (effect[0] == "stock" and key in cut_off)]
    labels = Counter([*(label for _, label, *_ in once), *(label for each in mail for label in reports_in(each))])
    assert [label for label, times in labels.items() if times > 1] == [], effects

    repeated = [label for label, attempts in shop.attempts[run.run_id].items() if attempts > 1]
    assert len(repeated) <= len(cut_off), repeated

    unknown = [call for call in swarm.unknown_outcomes() if call.run == run.run_id]
    lost = [call for call in unknown if call.id in cut_off and call.tool.startswith("pay")]
    if isinstance(error, pinfold.RunDiverged):
        assert program.is_careless, error
        assert was_struck, error
        assert re.search(r"'\w+ (calls (pay|stock)|sends to reader|asks measurer)", str(error)), error
        return "diverged"
    if unknown:
        # A model is told, and goes on. Code fails, and the calls that it still had under way are then unknown too.
        assert any(call.id[:12] in str(error) for call in lost) if error else lost == unknown, (error, unknown)
        return "an unknown outcome"
    if error:
        raise error

    context = await run.context()
    seen = shop.seen(result, context)
    undisturbed = await expected(program, seen, context["stamps"])
    assert seen == undisturbed.seen
    assert Counter(once) == Counter(undisturbed.effects)
    assert Counter(mail) == undisturbed.mail
    # A tool that runs again changes the context again, and a step beside it may have kept the first change.
    for label, attempts in shop.attempts[run.run_id].items():
        for _ in range(min(attempts, context["counts"].get(label, 0)) - 1):
            count(undisturbed.context, label)
    assert context | {"reports": {}} == undisturbed.context
    return "resumed" if was_struck else "undisturbed"
