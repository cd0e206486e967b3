"""Interrupts runs at every point: before each step, inside it, and after it.

A real kill would take seconds for each of some thousand points. So here a run's live agent is lost within the process,
together with all that it has not yet made durable. The conformance and fault suites kill real processes.
"""

import re
import threading
from collections import defaultdict
from contextvars import ContextVar

from pinfold.model.calls import CallState
from pinfold.store import steps, tables
from pinfold.swarm.direct import Direct
from pinfold.swarm.in_run import InRun
from pinfold.swarm.journal import Dropped
from pinfold.swarm.live import LiveRun

_LIFE = ContextVar("life")


class Crashes:
    """Each point of a program is struck once, in whichever of the program's runs comes to it first.

    A program's first run is spared while it is in a call that cannot be repeated, so that it can reach its end.
    """

    def __init__(self, monkeypatch, programs):
        self.struck = defaultdict(list)
        """The points, by run."""
        self.cut_off = defaultdict(set)
        """By run, the calls that were claimed and had no outcome yet when it was struck."""
        self.spared = set()
        self._first_runs = {}
        self._programs = {program.name: program for program in programs}
        self._done = defaultdict(set)
        self._numbers = defaultdict(dict)
        self._lost, self._dead = set(), set()
        self._lock = threading.Lock()
        start, take, record = LiveRun.start, InRun._take, Direct.record

        def starting(live, body):
            async def life():
                _LIFE.set(live)
                return await body()

            start(live, life)

        async def taking(now, step, *args, **kwargs):
            name = self._name(now.caller.run, step)
            self.point(f"before {name}")
            try:
                result = await take(now, step, *args, **kwargs)
            except Exception:
                self.point(f"after {name}")
                raise
            self.point(f"after {name}")
            return result

        async def recording(direct, *args, **kwargs):
            if _LIFE.get() in self._dead:
                raise Dropped
            return await record(direct, *args, **kwargs)

        monkeypatch.setattr(LiveRun, "start", starting)
        monkeypatch.setattr(InRun, "_take", taking)
        monkeypatch.setattr(Direct, "record", recording)

    def point(self, name):
        live = _LIFE.get()
        run = live.journal.run
        with self._lock:
            is_new = run.agent in self._programs and name not in self._done[run.agent]
            if is_new and live not in self._lost and live.outcome is None and self._strike(live):
                self._done[run.agent].add(name)
                self.struck[run.id].append(name)
        if live in self._dead:
            raise Dropped

    def _strike(self, live):
        """Returns whether it did."""
        run = live.journal.run
        is_gentle = self._first_runs.setdefault(run.agent, run.id) == run.id

        def take_over(tx):
            claimed = tables.calls.all(tx, run=run.id, state=CallState.CLAIMED)
            if is_gentle and any(call.on_retry == "refuse" for call in claimed):
                return None
            steps.take_lease(tx, run.id, "another worker's")
            return {call.id for call in claimed}

        if (cut_off := live.core.database.write(take_over)) is None:
            self.spared.add(run.id)
            return False
        self.cut_off[run.id] |= cut_off
        self._lost.add(live)
        # Otherwise its worker was only taken for dead, and does not know it.
        if not self._programs[run.agent].outlives_its_lease:
            self._dead.add(live)
            live.end(Dropped())
        return True

    def _name(self, run, step):
        """One that is the same in each run of a program, as far as can be."""
        if step.shown_as in ("call_tool", "send") and (
            label := re.search(r"'label': '(.*?)'|<(.*?)=", str(step.given()))
        ):
            return label[1] or label[2]
        numbers = self._numbers[run, step.what]
        return f"{step.what}, number {numbers.setdefault(step.id, len(numbers))}"
