"""The numbers in a request that bounds, totals and budgets read, and exact arithmetic on them."""

from decimal import ROUND_CEILING, Context, Decimal, InvalidOperation
from typing import Any

ZERO, ONE = Decimal(0), Decimal(1)
# An amount has at most 70 digits, so no sum of amounts is ever rounded. The thread's own context would keep 28.
EXACT = Context(prec=100, rounding=ROUND_CEILING)
_FINEST, _TOO_LARGE = Decimal("1e-30"), Decimal("1e40")


def number_at(values: Any, field: str) -> Decimal | None:
    for key in field.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    if isinstance(values, bool) or not isinstance(values, int | float | str | Decimal):
        return None
    try:
        # Text counts, since that is how a Decimal is written in JSON. A float counts as its shortest spelling.
        number = Decimal(str(values))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def amount_at(values: Any, field: str) -> Decimal | None:
    """What a request would spend, which is never less than nothing. None if that cannot be told."""
    number = number_at(values, field)
    if number is None or number >= _TOO_LARGE:
        return None
    return plain(max(ZERO, number).quantize(_FINEST, context=EXACT))


def plain(number: Decimal) -> Decimal:
    """Without an exponent or trailing zeros."""
    return Decimal(f"{number.normalize(EXACT):f}")


def left(limit: Decimal | int, spent: Decimal) -> Decimal:
    return plain(max(ZERO, EXACT.subtract(limit, spent)))
