"""The options of a capability, as `App.grant`, `Swarm.issue` and an agent's `attenuate` all take them."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, TypedDict

from pinfold.model.capability import Caveats, Scope, Terms


class GrantOptions(TypedDict, total=False):
    only_if_tagged: Iterable[str]
    never_if_tagged: Iterable[str]
    rate: str | None
    """Such as `5/1m`."""
    uses: int | None
    """In all, shared with all that is delegated from it."""
    total: Mapping[str, Decimal | float | str] | None
    """The most that an argument may add up to over those uses, such as `{"amount": 1000}`."""
    hours: str | None
    """Such as `09:00-17:00 Europe/Paris`."""
    min_constitution_version: int | None
    max_constitution_version: int | None
    not_before: datetime | None
    expires: str | timedelta | None
    """Counted from `not_before`, or else from issue."""
    delegable: bool


def terms(subject: str, scope: Scope, options: GrantOptions, name: str | None = None) -> Terms:
    fields: dict[str, Any] = dict(options)
    if unknown := fields.keys() - GrantOptions.__optional_keys__:
        raise TypeError(f"a capability takes no option {min(unknown)!r}")
    caveats = {key: fields.pop(key) for key in Caveats.model_fields if key in fields}
    return Terms.checked(
        "the capability",
        subject=subject,
        scope=scope,
        name=name,
        caveats=Caveats.checked("a caveat", **caveats),
        lifetime=fields.pop("expires", None),
        **fields,
    )
