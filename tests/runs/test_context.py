"""A run's context, and the resources that a worker lends."""

import asyncio
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, SecretStr

import pinfold
from pinfold.app.resources import Resources
from pinfold.model.changes import changes_between, with_changes
from pinfold.model.documents import fresh_id
from pinfold.swarm.direct import Direct
from pinfold.swarm.journal import Dropped
from pinfold.swarm.swarm import core_of
from pinfold.worker.workers import replayer
from tests.runs.support import PERMIT, history


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)
    total: Decimal = Decimal(0)


@dataclass
class Visit:
    customer: str
    db: sqlite3.Connection
    day: date = date(2027, 1, 1)
    cart: Cart = field(default_factory=Cart)


class ModelVisit(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    customer: str
    db: sqlite3.Connection
    day: date = date(2027, 1, 1)
    cart: Cart = Cart()


@pytest.fixture
def db():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield connection


@pytest.fixture
def governed(swarm):
    swarm.govern(PERMIT)
    return swarm


def add(item: str) -> str:
    visit = pinfold.current().context
    visit.cart.items.append(item)
    visit.cart.total += visit.db.execute("SELECT length(?)", [item]).fetchone()[0]
    return f"{visit.customer} in {visit.day.year} has {' and '.join(visit.cart.items)}"


@pytest.mark.parametrize("kind", [Visit, ModelVisit])
async def test_a_typed_context_and_its_changes_reach_tools_and_survive_a_restart(governed, db, kind):
    async def shopper() -> str:
        cart = pinfold.current().context.cart
        await pinfold.call(add, item="tea")
        cart.items.append("a bag")
        await pinfold.sleep("1h")
        return f"{await pinfold.call(add, item='milk')}, for {cart.total}"

    app = pinfold.App("shop", [shopper], tools=[add], context=kind, resources={"db": lambda: db})
    await governed.deploy(app, restartable=True)
    mine = kind(customer="c-1", db=db)
    handle = await governed.start(shopper, context=mine)
    await governed.settle()
    await governed.deploy(app, restartable=True)

    assert await governed.result(handle) == "c-1 in 2027 has tea and a bag and milk, for 7"
    left = await handle.context()
    assert (type(left), left.cart, mine.cart) == (kind, Cart(["tea", "a bag", "milk"], Decimal(7)), Cart())
    recorded = await governed.temporal.get_workflow_handle(handle.id).fetch_history()
    await replayer(core_of(governed)).replay_workflow(recorded)


@dataclass
class Ticket:
    id: str = field(default_factory=fresh_id)


async def test_a_default_is_made_once_and_not_again_on_a_replay(governed):
    def ticket() -> str:
        return pinfold.current().context.id

    async def twice() -> bool:
        first = await pinfold.call(ticket)
        await pinfold.sleep("1h")
        return first == await pinfold.call(ticket)

    app = pinfold.App("tickets", [twice], tools=[ticket], context=Ticket)
    await governed.deploy(app, restartable=True)
    handle = await governed.start(twice, context={})
    await governed.settle()
    await governed.deploy(app, restartable=True)

    assert await governed.result(handle) is True


async def test_tools_that_run_at_once_each_keep_their_changes(governed):
    together = asyncio.Barrier(2)

    async def note(name: str) -> None:
        context = pinfold.current().context
        await together.wait()
        context.setdefault("log", []).append(name)
        context[name] = True
        context.pop(f"not {name}")

    async def both() -> None:
        await asyncio.gather(pinfold.call(note, name="a"), pinfold.call(note, name="b"))

    await governed.deploy(pinfold.App("notes", [both], tools=[note]))
    left = await (await governed.start(both, context={"not a": 1, "not b": 1, "kept": 1})).context()

    assert (sorted(left.pop("log")), left) == (["a", "b"], {"a": True, "b": True, "kept": 1})


async def test_a_call_whose_worker_is_lost_after_its_outcome_still_gives_its_changes(governed, monkeypatch):
    ran, run_tool = [], Direct.run_tool

    async def lost_once(*args):
        first, outcome = not ran, await run_tool(*args)
        if first:
            raise Dropped
        return outcome

    def count() -> None:
        ran.append(1)
        pinfold.current().context["n"] += 1

    async def counter() -> int:
        await pinfold.call(count)
        return pinfold.current().context["n"]

    monkeypatch.setattr(Direct, "run_tool", lost_once)
    await governed.deploy(pinfold.App("counting", [counter], tools=[count]))

    assert (await governed.run(counter, context={"n": 0}), ran) == (1, [1])


@dataclass
class Line:
    day: date
    more: dict[str, Any]


@dataclass
class Notes:
    notes: dict[str, Any] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)


@pytest.mark.parametrize("kind", [None, Notes])
async def test_what_a_tool_puts_where_no_annotation_says_its_type_keeps_that_type(governed, kind):
    values = {"total": Decimal("150"), "in": [date(2027, 1, 2), (1, {2}), {7: b"x"}], "by": defaultdict(list, a=[1])}
    values |= {"data": {"$type": "Order", "$pinfold": "5"}}
    line = Line(date(2027, 1, 3), {"tax": Decimal("1.50")})

    def notes_of(context):
        return context.notes if kind else context["notes"]

    def note() -> str:
        notes_of(context := pinfold.current().context).update(values)
        if kind:
            context.lines.append(line)
        return "noted"

    def double() -> None:
        notes_of(pinfold.current().context)["total"] *= 2

    async def clerk() -> list[str]:
        said = await pinfold.call(note)
        await pinfold.call(double)
        return [said, repr(notes_of(pinfold.current().context)["total"])]

    await governed.deploy(pinfold.App("notes", [clerk], tools=[note, double], context=kind))
    handle = await governed.start(clerk, context={"notes": {}})

    assert await handle.result() == ["noted", "Decimal('300')"]
    assert repr(notes_of(context := await handle.context())) == repr(values | {"total": Decimal(300)})
    assert not kind or context.lines == [line]


async def test_no_class_is_built_from_a_context_without_one(governed):
    def fill() -> None:
        pinfold.current().context["cart"] = Cart()

    async def clerk() -> None:
        await pinfold.call(fill)

    await governed.deploy(pinfold.App("notes", [clerk], tools=[fill]))
    with pytest.raises(pinfold.PinfoldError, match=r"after the step 'clerk calls fill', .* read back its Cart"):
        await governed.run(clerk, context={})
    named = {"$pinfold": '{"$type": "tests.runs.test_context:Cart", "value": {}}'}
    with pytest.raises(pinfold.Invalid, match="Pinfold's own"):
        await pinfold.Client(governed, governed.temporal, None).run("clerk", context={"cart": named})


async def test_a_tool_that_fails_keeps_its_changes_and_one_that_spoils_the_context_stops_the_run(governed):
    def spoil() -> None:
        pinfold.current().context.total = "a lot"

    def give_up() -> None:
        pinfold.current().context.items.append("tried")
        raise ValueError("no")

    async def clumsy(tool: str) -> None:
        with suppress(pinfold.ToolFailed):
            await pinfold.call(tool)

    await governed.deploy(pinfold.App("clumsy", [clumsy], tools=[spoil, give_up], context=Cart))

    assert await (await governed.start(clumsy, "give_up", context={})).context() == Cart(["tried"])
    with pytest.raises(
        pinfold.Invalid, match="after the step 'clumsy calls spoil', the context does not fit Cart: total"
    ):
        await governed.run(clumsy, "spoil", context={})
    assert governed.unknown_outcomes() == []


async def test_resources_are_opened_once_closed_in_reverse_and_kept_from_the_history(governed):
    log = []

    async def pool():
        log.append("pool opens")
        yield "the-secret-pool"
        log.append("pool closes")

    def cache():
        yield {"hits": 0}
        log.append("cache closes")

    def hit() -> int:
        pinfold.resource("cache")["hits"] += pinfold.resource("pool") == "the-secret-pool"
        return pinfold.resource("cache")["hits"]

    async def user(peek: bool) -> int:
        return pinfold.resource("cache")["hits"] if peek else await pinfold.call(hit)

    await governed.deploy(pinfold.App("lent", [user], tools=[hit], resources={"pool": pool, "cache": cache}))
    handle = await governed.start(user, False)

    assert [await handle.result(), await governed.run(user, False)] == [1, 2]
    assert "the-secret-pool" not in str(await history(governed, handle.id))
    assert await governed.run(user, True) == 2
    await governed.deploy(pinfold.App("lent", [user], tools=[hit]))
    assert log == ["pool opens", "cache closes", "pool closes"]


async def test_a_generator_is_run_to_its_end_however_it_was_made_and_the_worker_leaves():
    closed = []

    def connect(name):
        yield name
        closed.append(name)

    async def connect_later(name):
        yield name
        closed.append(name)

    resources = Resources({"a": lambda: connect("a"), "b": lambda: connect_later("b")})
    with suppress(asyncio.CancelledError):
        async with resources.opened():
            assert (resources.get("a"), resources.get("b")) == ("a", "b")
            raise asyncio.CancelledError

    assert closed == ["b", "a"]


@dataclass
class Login:
    token: SecretStr


async def test_a_context_that_would_not_arrive_whole_is_refused_before_anything_starts(governed, db):
    async def idle() -> None: ...

    await governed.deploy(pinfold.App("strict", [idle], context=Login))
    for context, words in [
        (Login(SecretStr("hunter2")), "token of the context would not be the same"),
        (Cart(), "idle takes a Login as its context, and not a Cart"),
        ({"tokn": "x"}, "Did you mean 'token'"),
        ({}, "it lacks 'token'"),
        ({"token": 5}, "token: "),
        ([], "not an object"),
    ]:
        with pytest.raises(pinfold.Invalid, match=words):
            await governed.start(idle, context=context)
    with pytest.raises(pinfold.Invalid, match="it lacks 'token'"):
        await pinfold.Client(governed, governed.temporal, None).run("idle", context={})
    assert governed.runs() == []


async def test_what_cannot_be_a_context_or_a_resource_is_refused_when_the_app_loads(db):
    async def idle() -> None: ...

    with pytest.raises(pinfold.Invalid, match=r'the field db of the context Visit .*resources=\{"db"'):
        pinfold.App("a", [idle], context=Visit).catalog()
    with pytest.raises(pinfold.Invalid, match="cannot be the class of a context"):
        pinfold.App("a", [idle], context=dict)
    with pytest.raises(pinfold.Invalid, match="the resource 'db' is a dict"):
        pinfold.App("a", [idle], resources={"db": {}}).catalog()
    with pytest.raises(pinfold.Unavailable, match=r"'db' could not be opened: .*division"):
        async with pinfold.App("a", [idle], resources={"db": lambda: 1 / 0}).catalog().resources.opened():
            pass


_KEYS = st.sampled_from(["", "a", "b"])
_JSON = st.recursive(
    st.none() | st.integers(2, 4) | _KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(_JSON, _JSON)
def test_changes_lead_from_any_value_to_any_other(before, after):
    changes = list(changes_between(before, after))

    assert bool(changes) == (before != after)
    assert with_changes(before, changes) == after
