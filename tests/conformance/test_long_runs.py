"""A run of 500 model and tool calls, whose conversation outgrows what one Temporal payload can hold."""

import os
import time
from itertools import pairwise

import pytest

from tests.provider import calling

pytestmark = pytest.mark.timeout(280)
MIB = 1024 * 1024
STEPS = 500
# Set it to 1 for a model call and a tool call by turns. That takes minutes, since the `openai` client checks the type
# of everything in the conversation for each request.
CALLS_A_TURN = int(os.environ.get("CALLS_A_TURN", "9"))
TURNS = STEPS // (1 + CALLS_A_TURN)
PAGES = TURNS * CALLS_A_TURN
# Late, since a large conversation travels by reference, which would hide how a small one grows.
LARGE_PAGES = (PAGES - 30, PAGES - 20, PAGES - 10)
# Where Temporal begins to warn. Its hard limits are four or five times these.
MOST_EVENTS, MOST_BYTES, LARGEST_PAYLOAD = 10_240, 10 * MIB, MIB // 2
# Parallel calls share workflow tasks by chance. Quadratic growth would make the last fifth nine times the first.
UNEVENNESS = 1.5


def size_of(page):
    return MIB if page in LARGE_PAGES else 200


def fifths(events, turn_times):
    return [
        [event for event in events if start <= event.event_time.ToNanoseconds() < end]
        for start, end in pairwise(turn_times[:: TURNS // 5])
    ]


async def test_500_steps_stay_inside_temporals_limits_and_the_history_grows_linearly(rig, framework):
    turn_times, results = [], []

    def script(request):
        turn_times.append(time.time_ns())
        results[:] = request.results
        rig.requests.clear()  # All the conversations together would fill the memory.
        pages = range(PAGES)[len(results) :][:CALLS_A_TURN]
        return [calling("read_page", number=page, size=size_of(page)) for page in pages] or "Done."

    rig.provider.script = script
    run = await rig.start()

    assert await rig.result(run, patience=260) == "Done."
    assert sorted(rig.effects) == [("read_page", page, "clerk") for page in range(PAGES)]
    assert rig.outcomes("read_page") == ["returned"] * PAGES
    assert len(turn_times) == TURNS + 1
    shown = MIB if framework.has_models else 1000  # The plain driver cuts results short.
    assert [(int(text[:4]), len(text)) for text in results] == [(n, min(size_of(n), shown)) for n in range(PAGES)]

    events = (await rig.temporal.get_workflow_handle(run.id).fetch_history()).events
    parts, total = fifths(events, turn_times), sum(event.ByteSize() for event in events)
    counts, sizes = [len(part) for part in parts], [sum(event.ByteSize() for event in part) for part in parts]
    print(f"{len(events)} events and {total} bytes; by fifths, {counts} and {sizes}")
    assert STEPS <= len(events) < MOST_EVENTS
    assert total < MOST_BYTES
    assert max(event.ByteSize() for event in events) < LARGEST_PAYLOAD
    assert max(counts) <= UNEVENNESS * min(counts)
    # A plain agent's conversation is a tool's argument, so the history holds it until it passes 32 KiB, early on.
    assert max(sizes if framework.has_models else sizes[2:]) <= UNEVENNESS * min(sizes)
