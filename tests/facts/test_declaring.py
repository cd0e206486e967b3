from collections.abc import Iterator
from functools import partial
from typing import Any

import pytest

from pinfold import App, Invalid
from tests.facts.support import OWN_ORDERS, Desk, owner
from tests.gate.rig import PERMIT, cases, on_sqlite, plain_agent


class Pool:
    pass


def unannotated(order: str): ...
def anything() -> dict[str, Any]: ...
def starred(**arguments) -> bool: ...
def misnamed_resource(pool: Pool) -> bool: ...
def unreadable() -> "Missing": ...  # noqa: F821
def generating() -> Iterator[str]:
    yield ""


REFUSED = {
    "no return annotation": (unannotated, {}, "has no return annotation"),
    "no Cedar type": (anything, {}, "has no Cedar type, because it is an object whose keys"),
    "starred": (starred, {}, "cannot be filled by name"),
    "a resource under another name": (misnamed_resource, {}, r"App\(resources="),
    "an unreadable annotation": (unreadable, {}, "'Missing' is not defined"),
    "a generator": (generating, {}, "is a generator"),
    "a lambda": (lambda: True, {}, 'name="NAME"'),
    "no function": (partial(owner), {}, "Give a function"),
    "a name taken": (anything, {"name": "owner"}, "two different facts are named 'owner'"),
    "a name that Cedar reserves": (owner, {"name": "__entity"}, "Cedar reserves that name"),
    "no time": (owner, {"timeout": "0s"}, "above 0s and at most 30s"),
    "too long": (owner, {"timeout": "31s"}, "above 0s and at most 30s"),
}


@on_sqlite
@cases("provider, options, message", REFUSED)
def test_a_provider_that_cannot_work_is_refused(bare, provider, options, message):
    with pytest.raises(Invalid, match=message):
        Desk(bare, owner, (provider, options))
    assert bare.swarm.agents() == []


@on_sqlite
def test_a_fact_that_fits_nothing_or_hides_or_converts_an_argument_is_warned_of(bare):
    def typo(ordr: str) -> bool: ...
    def shadowing(order: str) -> bool: ...
    def rounding(order, amount: float) -> bool: ...

    assert Desk(bare, owner, policy=PERMIT).applied.warnings == ()
    (warning,) = Desk(bare, typo, policy=PERMIT).applied.warnings
    assert "typo applies to nothing" in warning
    assert "Did you mean 'order'?" in warning
    (warning,) = Desk(bare, shadowing, policy=PERMIT, resources={"order": Pool}).applied.warnings
    assert "is not the argument of refund" in warning
    (warning,) = Desk(bare, rounding, policy=PERMIT).applied.warnings
    assert "amount of the fact rounding has another type than in refund" in warning


def test_a_changed_declaration_revalidates_the_constitution_and_check_knows_the_facts(bare):
    def as_number(order: str) -> int | None: ...

    desk = Desk(bare, owner)
    assert bare.swarm.apply(desk.declare((owner, {"timeout": "1s"}))).changes == ()

    for facts in ([], [(as_number, {"name": "owner"})]):
        with pytest.raises(Invalid, match=r"does not fit the app's facts: constitution\.cedar:1: "):
            bare.swarm.apply(desk.declare(*facts))

    file = bare.folder / "constitution.cedar"
    assert "own-orders" in bare.swarm.check_constitution(file).rule_ids
    bare.write(OWN_ORDERS.replace("has owner", "has ownr"))
    with pytest.raises(Invalid, match=r":1: there is no fact 'ownr'\. Did you mean 'owner'"):
        bare.swarm.check_constitution(file)
    bare.write(PERMIT)
    assert "activated the constitution" in bare.swarm.apply(desk.declare()).changes


@on_sqlite
def test_two_apps_share_a_facts_name_only_for_the_same_declaration(bare):
    def other(order: str) -> str: ...

    Desk(bare, owner)
    bare.swarm.apply(App("second", [plain_agent("carol")], facts=[owner]))
    third = App("third", [plain_agent("dora")])
    third.fact(name="owner")(other)

    with pytest.raises(Invalid, match="have different facts named 'owner'"):
        bare.swarm.apply(third)
