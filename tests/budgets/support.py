from decimal import Decimal

from pydantic import BaseModel

from tests.gate.rig import reason

CALLS = 'in Yutha::Action::"CallTool"'
EXCEEDED = "budget_exceeded"


class Basket(BaseModel):
    price: Decimal | None = None
    gift: bool = False
    items: list[int] = []


def order(basket: Basket) -> str:
    return "ordered"


def paying(rig, amount=5, **fields):
    """Nobody reports its result, so an equal call after its timeout would be taken for a repeat."""
    return rig.claim("pay", {"amount": amount, "memo": str(rig.now)}, **fields).verdict


def pay(rig, amount=5, **fields):
    return reason(paying(rig, amount, **fields))


def buy(rig, price, **fields):
    return reason(rig.claim("order", {"basket": {"price": price}}, **fields).verdict)


def spent(rig, name):
    (budget,) = rig.swarm.budgets(name)
    return {each.by: str(each.spent) for each in budget.spending}
