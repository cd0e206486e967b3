"""A run of 500 steps, a model call and a tool call by turns, in which the conversation outgrows Temporal's payloads."""

import time
from itertools import pairwise

import pytest

from tests.provider import calling

pytestmark = pytest.mark.timeout(280)
MIB = 1024 * 1024
BY_REFERENCE_BYTES = 32 * 1024
PAGES = 250
# Late, since a large conversation travels by reference, which would hide how a small one grows.
LARGE_PAGES = (230, 235, 240)
# Where Temporal begins to warn. Its hard limits are four or five times these.
MOST_EVENTS, MOST_BYTES, LARGEST_PAYLOAD = 10_240, 10 * MIB, MIB // 2


def size_of(page):
    return MIB if page in LARGE_PAGES else 200


def fifths(events, starts):
    """The events, cut at the times when every 50th page was asked for."""
    return [
        [event for event in events if start <= event.event_time.ToNanoseconds() < end]
        for start, end in pairwise(starts[:: PAGES // 5])
    ]


async def test_500_steps_stay_inside_temporals_limits_and_the_history_grows_linearly(rig):
    starts, last = [], []

    def script(request):
        starts.append(time.time_ns())
        last[:] = request.results
        rig.requests.clear()  # All the conversations together would fill the memory.
        return calling("read_page", number=len(last), size=size_of(len(last))) if len(last) < PAGES else "Done."

    rig.provider.script = script
    run = await rig.start()

    assert await rig.result(run, patience=260) == "Done."
    assert rig.effects == [("read_page", page, "clerk") for page in range(PAGES)]
    assert rig.outcomes("read_page") == ["returned"] * PAGES
    assert len(starts) == PAGES + 1
    assert [(int(text[:4]), len(text)) for text in last] == [
        (page, min(size_of(page), rig.framework.longest_result or MIB)) for page in range(PAGES)
    ]

    events = (await rig.temporal.get_workflow_handle(run.id).fetch_history()).events
    parts = fifths(events, starts)
    counts, sizes = [len(part) for part in parts], [sum(event.ByteSize() for event in part) for part in parts]
    print(f"{len(events)} events and {sum(event.ByteSize() for event in events)} bytes; by fifths {counts} and {sizes}")
    assert 500 <= len(events) < MOST_EVENTS
    assert sum(event.ByteSize() for event in events) < MOST_BYTES
    assert max(event.ByteSize() for event in events) < LARGEST_PAYLOAD
    assert max(counts) <= 1.25 * counts[0], counts
    # A conversation that is a step's input is copied into the history until it passes 32 KiB, early in this run.
    assert max(sizes[:2]) <= 1.25 * min(sizes) + PAGES // 5 * BY_REFERENCE_BYTES, sizes
    assert max(sizes[2:]) <= 1.25 * min(sizes), sizes
