"""The constitutions that a swarm has had, and how they differ."""

import difflib
from collections.abc import Iterator
from typing import Literal

from sqlalchemy import Integer, bindparam

from pinfold.model.base import Frozen
from pinfold.model.constitution import Files, Source
from pinfold.model.errors import Invalid
from pinfold.model.times import Time
from pinfold.rules.cedar.tokens import split_statements
from pinfold.rules.constitution import Policy
from pinfold.store import shadows, tables
from pinfold.store.records import ConstitutionRow
from pinfold.store.transaction import Transaction

Which = int | Literal["shadow"]
_rows = tables.constitutions
_latest = _rows.query(_rows.select().order_by(_rows.c.version.desc()).limit(bindparam("limit", type_=Integer)))


class Version(Frozen):
    id: str
    version: int
    active: bool
    activated_at: Time
    receipt: str
    policy_file: str
    engine_file: str
    added: tuple[str, ...]
    """The ids of rules, compared with the version before, like `removed` and `changed`."""
    removed: tuple[str, ...]
    changed: tuple[str, ...]
    engine_changed: bool

    @property
    def changes(self) -> str:
        rules = (f"{verb} {', '.join(ids)}" for verb in ("added", "removed", "changed") if (ids := getattr(self, verb)))
        engine = [f"{'changed' if self.version > 1 else 'added'} {self.engine_file}"] if self.engine_changed else []
        return "; ".join([*rules, *engine]) or "no rule changed"


def history(tx: Transaction, limit: int) -> list[Version]:
    """The latest, oldest first."""
    rows = _latest.all(tx, limit=limit + 1)[::-1]
    found, before = [], None
    for row in rows:
        found.append(_version(row, before, is_active=row is rows[-1]))
        before = row
    return found[-limit:]


def files_of(tx: Transaction, which: Which | None) -> Files:
    """None is the active one."""
    if which == "shadow":
        if shadow := shadows.current.find(tx):
            return shadow.files
        raise no_shadow()
    active = tables.swarm.get(tx).constitution_version
    if not active:
        raise Invalid("no constitution has been activated", "`pinfold apply` activates an app's.")
    if which is not None and not 1 <= which <= active:
        raise Invalid(f"there is no version {which} of the constitution", f"They run from 1 to {active}.")
    return _rows.get(tx, version=which or active).document


def was_in_force(tx: Transaction, policy: str) -> bool:
    """Whether any version has had exactly this policy text."""
    newest_first = range(tables.swarm.get(tx).constitution_version, 0, -1)
    return any(_rows.get(tx, version=version).document.policy == policy for version in newest_first)


def no_shadow() -> Invalid:
    return Invalid("there is no shadow constitution", "`pinfold constitution shadow POLICY` sets one.")


def differences(old: Files, new: Files, old_name: str, new_name: str) -> Iterator[str]:
    """The lines of a unified diff of both files."""

    def lines(source: Source) -> list[str]:
        # Not `splitlines`, which would hide a control character by breaking the line at it.
        return source.text.removesuffix("\n").split("\n") if source.text else []

    for before, after in zip(old.sources, new.sources, strict=True):
        names = f"{before.name} ({old_name})", f"{after.name} ({new_name})"
        yield from difflib.unified_diff(lines(before), lines(after), *names, lineterm="")


def _version(row: ConstitutionRow, before: ConstitutionRow | None, is_active: bool) -> Version:
    document = row.document
    old, new = _rules(before.document.policy if before else ""), _rules(document.policy)
    return Version(
        id=row.id,
        version=row.version,
        active=is_active,
        activated_at=document.time,
        receipt=row.receipt_id,
        policy_file=document.policy_file,
        engine_file=document.engine_file,
        added=tuple(rule for rule in new if rule not in old),
        removed=tuple(rule for rule in old if rule not in new),
        changed=tuple(rule for rule in new if rule in old and old[rule] != new[rule]),
        engine_changed=document.engine != (before.document.engine if before else ""),
    )


def _rules(policy: str) -> dict[str, list[str]]:
    """As tokens, so that spaces and comments make no difference."""
    return {
        rule.id: [token.text for statement in split_statements(rule.text) for token in statement.tokens]
        for rule in Policy(policy).rules
    }
