"""What the examples share: their options, a new swarm for each telling, and the table of receipts at the end."""

import argparse
import asyncio
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NoReturn, TypeVar

from rich.console import Console
from rich.table import Table

import pinfold
from pinfold.testing import ScriptedModel

PATIENCE_SECONDS = 90

T = TypeVar("T")


class Story:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--model", help="the model to use when OPENAI_API_KEY is set")
        parser.add_argument("--keep", action="store_true", help="stay up afterwards, until Ctrl-C")
        parser.add_argument("--json", action="store_true", help="end with one line of JSON: counts and home")
        self.options = parser.parse_args()
        self.scripted = not os.environ.get("OPENAI_API_KEY")
        if self.scripted and self.options.model:
            parser.error("--model needs OPENAI_API_KEY")
        self.as_expected = True
        self._phases = 0
        self.props = AsyncExitStack()
        """What lasts until the story ends, through any deploy."""
        self._running = AsyncExitStack()
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.say("OPENAI_API_KEY is not set, so the model is scripted." if self.scripted else "The model is real.", "")

        # An example must not touch a database or a cluster that the environment names.
        for name in ("PINFOLD_DATABASE_URL", "PINFOLD_KEYS_DIR", "TEMPORAL_ADDRESS", "TEMPORAL_PROFILE"):
            os.environ.pop(name, None)
        os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull

    def model(self, script: ScriptedModel) -> ScriptedModel | str | None:
        return script if self.scripted else self.options.model

    async def deploy(self, swarm: pinfold.Swarm, app: pinfold.App, model: ScriptedModel | str | None) -> pinfold.Client:
        """Brings an app up, in place of the one that is running."""
        await self.stop()
        return await self._running.enter_async_context(pinfold.up(app, swarm=swarm, model=model))

    async def stop(self) -> None:
        await self._running.aclose()

    def phase(self, title: str) -> None:
        self._phases += 1
        self._console.print(f"\n{self._phases}. {title}", style="bold")

    def say(self, text: str, indent: str = "   ") -> None:
        self._console.print(indent + _one_line(text))

    def fail(self, error: object) -> None:
        self.as_expected = False
        print(f"error: {_one_line(str(error))}", file=sys.stderr, flush=True)

    def mismatch(self, text: str) -> None:
        self.as_expected = False
        self.say(f"MISMATCH: {text}")

    def check(self, what: str, found: object, expected: object) -> None:
        shown = ", ".join(map(str, found)) if isinstance(found, list) else found
        self.say(f"{what}: {shown or 'none'}")
        if found != expected:
            self.mismatch(f"expected {expected}")

    def show_counts(self, counts: Mapping[str, int], expected: Mapping[str, int], check: bool = True) -> None:
        found = {kind: counts.get(kind, 0) for kind in expected}
        self.say("Receipts: " + ", ".join(f"{kind} {count}" for kind, count in found.items()))
        if check and found != expected:
            self.mismatch(f"expected {expected}")

    async def refused(self, deny_reason: str, action: Awaitable[object]) -> None:
        try:
            await action
        except pinfold.Denied as denied:
            self.say(str(denied))
            if denied.deny_reason == deny_reason:
                return
        self.mismatch(f"expected a denial for {deny_reason}")

    async def enforcement(self, swarm: pinfold.Swarm, agent: str, check: Callable[[], Awaitable[object]]) -> None:
        """`check` is the agent's own check of a capability, which its quarantine must refuse."""
        self.phase("Enforcement: detect, coach, quarantine, evict")
        for kind in ("enforcement.detect", "enforcement.coach", "enforcement.quarantine", "enforcement.evict"):
            receipt = await until(f"receipt of {kind}", partial(_first_receipt, swarm, kind, agent))
            self.say(f"{receipt.time:%H:%M:%S} {kind} {agent}")
            if kind == "enforcement.quarantine":
                await self.refused("subject_quarantined", check())

    def table(self, counts: Counter[str], expected: Mapping[str, int]) -> None:
        table = Table("Receipt kind", "Expected", "In the store", "", box=None, pad_edge=False)
        for kind, count in expected.items():
            table.add_row(kind, str(count), str(counts[kind]), "ok" if counts[kind] == count else "MISMATCH")
            self.as_expected &= counts[kind] == count
        self._console.print()
        self._console.print(table)
        self.say("All counts match." if self.as_expected else "The story did not go as expected.", "\n")

    async def end(self, client: pinfold.Client, counts: Mapping[str, int]) -> None:
        home = str(client.swarm.home)
        self.say(f"Read the receipts with: PINFOLD_HOME={shlex.quote(home)} pinfold receipts", "\n")
        stop = asyncio.Event()
        if self.options.keep:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            self.say(f"The Temporal UI is at {client.ui_url}. Ctrl-C stops it.", "")
        if self.options.json:
            print(json.dumps({"counts": counts, "home": home}), flush=True)
        if self.options.keep:
            await stop.wait()

    def exit(self, telling: Coroutine[Any, Any, None]) -> NoReturn:
        try:
            asyncio.run(telling)
        except pinfold.PinfoldError as error:
            self.fail(error)
        except KeyboardInterrupt:
            sys.exit(130)
        sys.exit(0 if self.as_expected else 1)


def tell(
    app: pinfold.App,
    script: ScriptedModel,
    plot: Callable[[Story, pinfold.Client], Awaitable[Counter[str]]],
    expected: Mapping[str, int],
    sequel: Callable[[Story, pinfold.Client], Awaitable[pinfold.Client]] | None = None,
    *,
    counts_need_script: bool = False,
    options: Sequence[argparse.ArgumentParser] = (),
    prepare: Callable[[pinfold.Swarm], object] = lambda swarm: None,
) -> NoReturn:
    """Runs `plot` on a new swarm, compares the counts that it returns, runs the `sequel`, and exits.

    The sequel may deploy another app, and returns the client that it ends with.
    With `counts_need_script`, a real model acts only in the sequel.
    """
    story = Story(argparse.ArgumentParser(prog=f"python -m examples.{app.name}", parents=options))
    if counts_need_script and not story.scripted:
        story.say("It takes over after the table. The part that is counted is always scripted.", "")

    async def telling() -> None:
        with pinfold.Swarm.create(tempfile.mkdtemp(prefix=f"pinfold-{app.name}-")) as swarm:
            try:
                prepare(swarm)
                client = await story.deploy(swarm, app, script if counts_need_script else story.model(script))
                counts = await plot(story, client)
                story.table(counts, expected)
                if counts_need_script and not story.scripted:
                    client = await story.deploy(swarm, app, story.model(script))
                if sequel:
                    client = await sequel(story, client)
                await story.end(client, {**dict.fromkeys(expected, 0), **counts})
            finally:
                await story.props.aclose()
                await story.stop()

    story.exit(telling())


async def until(what: str, find: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        if time.monotonic() > deadline:
            raise pinfold.Unavailable(f"there was no {what} after {PATIENCE_SECONDS} seconds")
        await asyncio.sleep(0.05)
    return found


def _first_receipt(swarm: pinfold.Swarm, kind: str, agent: str) -> pinfold.Receipt | None:
    return next(swarm.receipts(kind=kind, agent=agent), None)


def _one_line(text: str) -> str:
    """A model's text must not be able to drive the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
