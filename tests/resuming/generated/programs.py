"""Random programs for agents, and what each must come to.

A program is rows of stages, and the stages of a row run at once. In a stage a model makes some calls, and a block of
ordinary code runs. Every part has a label, under which it reports what it saw: a result, a value that it drew, or the
order of a race. Given those reports, `expected` runs the same program without Pinfold and without interruption.
"""

import asyncio
import itertools
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import pinfold

TOOLS = ("pay", "stock", "look")
"""The first has an effect, the second is idempotent, and the third only reads."""
# In labelled parts. The time to interrupt a program at every step grows with the square of this.
_SIZES = range(10, 17)


def report(label, value):
    return f"<{label}={value}>"


def reports_in(text):
    return dict(re.findall(r"<([\w.]+)=([^<>]*)>", text))


def new_context():
    return {"total": 0, "counts": {}, "stamps": {}, "reports": {}}


def count(context, label):
    """The total shows an update that was lost or made twice, and the counts show whose."""
    context["total"] += 100
    context["counts"][label] = context["counts"].get(label, 0) + 1


class Scene:
    """One pass through a stage's block. The subclasses act: as an agent, or as the model of one."""

    def __init__(self, context):
        self.context = context
        self.seen = {}

    async def play(self, block):
        for part in block:
            await part.run(self)

    @property
    def reports(self):
        return "".join(report(*each) for each in sorted(self.seen.items()))


@dataclass(frozen=True)
class Call:
    label: str
    tool: str
    fate: str = "returns"
    """Or "fails", "forbidden", or "asked", which waits for an approval."""
    uses: str | None = None
    """The label of a value that goes into its arguments."""
    reads: str = ""
    """The label of a stamp that the tool reads from the context."""
    otherwise: tuple = ()
    """What follows once its error is caught."""

    def arguments(self, ref):
        return {"label": self.label, "ref": ref, "fate": self.fate, "reads": self.reads}

    async def run(self, scene):
        try:
            scene.seen |= reports_in(await scene.call(self, scene.seen.get(self.uses, "")))
        except (pinfold.ToolFailed, pinfold.ConstitutionDenied) as error:
            scene.seen |= reports_in(str(error)) or {self.label: "denied"}
            await scene.play(self.otherwise)


@dataclass(frozen=True)
class Send:
    label: str
    uses: str | None
    wants_reply: bool

    async def run(self, scene):
        scene.seen[self.label] = await scene.send(self, report(self.label, scene.seen.get(self.uses, "")))


@dataclass(frozen=True)
class Pause:
    label: str
    is_durable: bool
    """Otherwise it is I/O outside any step, which takes another time in each life."""

    async def run(self, scene):
        await scene.pause(self)


@dataclass(frozen=True)
class Count:
    label: str

    async def run(self, scene):
        count(scene.context, self.label)


@dataclass(frozen=True)
class Stamp:
    """Puts a random id in the context. That is not careless, since the context is journalled."""

    label: str

    async def run(self, scene):
        scene.context["stamps"][self.label] = scene.stamp(self.label)


@dataclass(frozen=True)
class Draw:
    label: str
    source: str
    """Which is "clock", "id" or "coin"."""
    is_careless: bool
    """Whether it does without `pinfold.once`."""

    async def run(self, scene):
        scene.seen[self.label] = await scene.draw(self)


@dataclass(frozen=True)
class Branch:
    coin: str
    heads: tuple
    tails: tuple

    async def run(self, scene):
        await scene.play(self.heads if scene.seen[self.coin] == "heads" else self.tails)


@dataclass(frozen=True)
class Together:
    blocks: tuple
    at_once: int

    async def run(self, scene):
        places = asyncio.Semaphore(self.at_once)

        async def limited(block):
            async with places:
                await scene.play(block)

        await asyncio.gather(*map(limited, self.blocks))


@dataclass(frozen=True)
class Race:
    """Each block that finishes is paid a prize, so the effects depend on the order."""

    label: str
    how: str
    """Which is "as_completed" or "wait"."""
    blocks: tuple

    async def run(self, scene):
        async def racer(number):
            await scene.play(self.blocks[number])
            return str(number)

        racers = [asyncio.create_task(racer(number)) for number in range(len(self.blocks))]
        try:
            ranks = itertools.count()
            async for number in scene.finishing(self, racers):
                place = f"{self.label}.{next(ranks)}"
                scene.seen[place] = number
                await Call(f"{place}.prize", "stock", uses=place).run(scene)
        finally:
            for each in racers:
                each.cancel()
            await asyncio.gather(*racers, return_exceptions=True)


@dataclass(frozen=True)
class Stage:
    name: str
    turns: tuple
    """For each answer of the model, the calls that it makes at once. It makes up new arguments whenever it is asked."""
    block: tuple
    is_blocking: bool
    """Whether its code is a `def`, where the framework has the choice."""


@dataclass(frozen=True)
class Program:
    name: str
    rows: tuple
    is_careless: bool
    outlives_its_lease: bool
    """Whether its live agent runs on after an interruption, as on a worker that was only frozen."""

    @property
    def stages(self):
        return [stage for row in self.rows for stage in row]


class Generator:
    def __init__(self, seed, has_model):
        self._chance = random.Random(seed)
        self._name, self._has_model = f"p{seed}", has_model
        self._may_be_careless = seed % 3 == 2

    def program(self):
        while True:
            self._numbers, self._is_careless = itertools.count(), False
            program = self._program_of_any_size()
            if next(self._numbers) in _SIZES and self._is_careless == self._may_be_careless:
                return program

    def _program_of_any_size(self):
        rows, stamps = [], []
        for width in self._chance.choice([(1,), (1, 1), (2, 1)]):
            earlier, row = list(stamps), []
            for _ in range(width):
                known = list(earlier)
                row.append(self._stage(earlier, known))
                stamps += known[len(earlier) :]
            rows.append(tuple(row))
        return Program(self._name, tuple(rows), self._is_careless, self._chance.random() < 0.25)

    def _stage(self, earlier_stamps, stamps):
        chance, name = self._chance, f"{self._name}{self._label('s')}"
        widths = [chance.choice([1, 1, 2, 3]) for _ in range(chance.randint(0, 2) if self._has_model else 0)]
        turns = tuple(tuple(self._call([], earlier_stamps) for _ in range(width)) for width in widths)
        block = self._block(chance.randint(1, 3), 2, [], stamps)
        return Stage(name, turns, block, chance.random() < 0.3)

    def _label(self, kind):
        return f"{kind}{next(self._numbers)}"

    def _block(self, length, depth, values, stamps):
        """Adds to `values` and `stamps` the labels of those that are certain to be there after it."""
        kinds = [self._calling] * 4 + [self._sending, self._pausing, self._changing, self._changing, self._drawing]
        kinds += [self._branching, self._together, self._together, self._racing, self._racing] * bool(depth)
        return tuple(part for _ in range(length) for part in self._chance.choice(kinds)(depth - 1, values, stamps))

    def _inner(self, depth, values, stamps):
        return self._block(self._chance.randint(1, 2), max(depth, 0), list(values), list(stamps))

    def _call(self, values, stamps, **fixed):
        pick = self._chance.choice
        fields = {
            "tool": pick(TOOLS),
            "fate": pick(["returns"] * 5 + ["fails", "fails", "forbidden", "asked"]),
            "uses": pick([None, *values]),
            "reads": pick(stamps or [""]),
        }
        return Call(self._label("c"), **fields | fixed)

    def _calling(self, depth, values, stamps):
        call = self._call(values, stamps)
        if call.fate in ("fails", "forbidden"):
            return [Call(**vars(call) | {"otherwise": self._inner(0, values, stamps)})]
        return [call]

    def _sending(self, depth, values, stamps):
        return [Send(self._label("m"), self._chance.choice([None, *values]), self._chance.random() < 0.3)]

    def _pausing(self, depth, values, stamps):
        return [Pause(self._label("w"), self._chance.random() < 0.5)]

    def _changing(self, depth, values, stamps):
        if self._chance.random() < 0.5:
            return [Count(self._label("n"))]
        stamps.append(label := self._label("t"))
        return [Stamp(label), self._call(values, [label], fate="returns")]

    def _draw(self, source):
        is_careless = self._may_be_careless and self._chance.random() < 0.7
        self._is_careless |= is_careless
        return Draw(self._label("d"), source, is_careless)

    def _effect(self, values, stamps):
        return self._call(values, stamps, tool=self._chance.choice(TOOLS[:2]), fate="returns", uses=values[-1])

    def _drawing(self, depth, values, stamps):
        values.append((draw := self._draw(self._chance.choice(["clock", "id"]))).label)
        return [draw, self._effect(values, stamps)]

    def _branching(self, depth, values, stamps):
        # Each side begins with an effect. Until the run has one on record, it is free to take the other side.
        known = [*values, (coin := self._draw("coin")).label]
        heads, tails = ((self._effect(known, stamps), *self._inner(0, known, stamps)) for _ in range(2))
        return [coin, Branch(coin.label, heads, tails)]

    def _several(self, depth, values, stamps):
        return tuple(self._inner(depth, values, stamps) for _ in range(self._chance.randint(2, 3)))

    def _together(self, depth, values, stamps):
        blocks = self._several(depth, values, stamps)
        return [Together(blocks, self._chance.randint(1, len(blocks) + 1))]

    def _racing(self, depth, values, stamps):
        how = self._chance.choice(["as_completed", "wait"])
        # Each ends with a step. A race that I/O outside any step decides is as careless as a clock.
        blocks = tuple(
            (*block, self._call(values, stamps, fate="returns")) for block in self._several(depth, values, stamps)
        )
        return [Race(self._label("r"), how, blocks)]


def act(context, leave, tool, label, ref, fate, reads):
    """All that a tool does."""
    count(context, label)
    if tool != "look":
        leave((tool, label, ref, context["stamps"].get(reads)))
    if fate == "fails":
        raise RuntimeError(report(label, f"{ref}:failed"))
    return report(label, f"{ref}:done")


@dataclass
class Expected:
    context: dict = field(default_factory=new_context)
    effects: list = field(default_factory=list)
    mail: Counter = field(default_factory=Counter)
    seen: dict = field(default_factory=dict)


class _Undisturbed(Scene):
    """Takes what was up to chance from the reports of a real run."""

    def __init__(self, outcome, chosen):
        super().__init__(outcome.context)
        self._outcome, self._chosen = outcome, chosen

    async def call(self, call, ref):
        if call.fate == "forbidden":
            raise pinfold.ToolFailed("denied")
        try:
            return act(self.context, self._outcome.effects.append, call.tool, **call.arguments(ref))
        except RuntimeError as error:
            raise pinfold.ToolFailed(str(error)) from None

    async def send(self, send, payload):
        self._outcome.mail[payload] += 1
        return str(len(payload)) if send.wants_reply else "sent"

    async def pause(self, pause):
        pass

    def stamp(self, label):
        return self._chosen.get(label)

    async def draw(self, draw):
        return self._chosen.get(draw.label)

    async def finishing(self, race, racers):
        numbers = await asyncio.gather(*racers)
        order = [self._chosen.get(f"{race.label}.{rank}") for rank in range(len(racers))]
        assert Counter(order) == Counter(numbers)
        for number in order:
            yield number


async def expected(program, seen, stamps):
    """What an undisturbed run comes to if it draws these values, and its races end in this order."""
    outcome, chosen = Expected(), seen | stamps
    for stage in program.stages:
        scene = _Undisturbed(outcome, chosen)
        for call in itertools.chain(*stage.turns):
            try:
                told = await scene.call(call, seen.get(call.label, "").partition(":")[0])
            except pinfold.ToolFailed as error:
                told = str(error)
            outcome.seen |= reports_in(told)
        await scene.play(stage.block)
        outcome.seen |= scene.seen
    return outcome
