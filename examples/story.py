"""What the examples share: their options, a new swarm for each telling, and the table of receipts at the end."""

import argparse
import asyncio
import json
import os
import shlex
import signal
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping

from rich.console import Console
from rich.table import Table

import pinfold
from pinfold.testing import ScriptedModel

PATIENCE_SECONDS = 90


class Story:
    def __init__(self, scripted: bool) -> None:
        self.scripted = scripted
        self.as_expected = True
        self._phases = 0
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def phase(self, title: str) -> None:
        self._phases += 1
        self._console.print(f"\n{self._phases}. {title}", style="bold")

    def say(self, text: str, indent: str = "   ") -> None:
        # A model's text must not be able to drive the terminal.
        self._console.print(indent + "".join(char if char.isprintable() else " " for char in text))

    def mismatch(self, text: str) -> None:
        self.as_expected = False
        self.say(f"MISMATCH: {text}")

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

    async def receipt_of(self, swarm: pinfold.Swarm, kind: str, agent: str) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not (receipt := next(swarm.receipts(kind=kind, agent=agent), None)):
                    await asyncio.sleep(0.05)
        except TimeoutError:
            self.mismatch(f"no {kind} receipt came")
        else:
            self.say(f"{receipt.time:%H:%M:%S} {kind} {agent}")

    def table(self, counts: Counter[str], expected: Mapping[str, int]) -> None:
        table = Table("Receipt kind", "Expected", "In the store", "", box=None, pad_edge=False)
        for kind, count in expected.items():
            table.add_row(kind, str(count), str(counts[kind]), "ok" if counts[kind] == count else "MISMATCH")
            self.as_expected &= counts[kind] == count
        self._console.print()
        self._console.print(table)
        self.say("All counts match." if self.as_expected else "The story did not go as expected.", "\n")


async def tell(
    app: pinfold.App,
    script: ScriptedModel,
    plot: Callable[[Story, pinfold.Client], Awaitable[Counter[str]]],
    expected: Mapping[str, int],
) -> int:
    """Runs `plot` on a new swarm, and returns the exit code."""
    parser = argparse.ArgumentParser(prog=f"python -m examples.{app.name}")
    parser.add_argument("--model", help="the model to use when OPENAI_API_KEY is set")
    parser.add_argument("--keep", action="store_true", help="stay up afterwards, until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="end with one line of JSON: counts and home")
    options = parser.parse_args()
    story = Story(scripted=not os.environ.get("OPENAI_API_KEY"))
    if story.scripted and options.model:
        parser.error("--model needs OPENAI_API_KEY")
    story.say("OPENAI_API_KEY is not set, so the model is scripted." if story.scripted else "The model is real.", "")

    # A telling must not touch a swarm or a cluster that the environment names.
    for name in ("PINFOLD_DATABASE_URL", "PINFOLD_KEYS_DIR", "TEMPORAL_ADDRESS", "TEMPORAL_PROFILE"):
        os.environ.pop(name, None)
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    try:
        with pinfold.Swarm.create(tempfile.mkdtemp(prefix=f"pinfold-{app.name}-")) as swarm:
            async with pinfold.up(app, swarm=swarm, model=script if story.scripted else options.model) as client:
                counts = await plot(story, client)
                story.table(counts, expected)
                story.say(f"Read the receipts with: PINFOLD_HOME={shlex.quote(str(swarm.home))} pinfold receipts", "")
                if options.keep:
                    story.say(f"The Temporal UI is at {client.ui_url}. Ctrl-C stops it.", "")
                if options.json:
                    all_counts = {**dict.fromkeys(expected, 0), **counts}
                    print(json.dumps({"counts": all_counts, "home": str(swarm.home)}), flush=True)
                if options.keep:
                    await _interrupt()
    except pinfold.PinfoldError as error:
        story.say(f"error: {error}", "")
        return 1
    return 0 if story.as_expected else 1


async def _interrupt() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
