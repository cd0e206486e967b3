"""The documents that the operator signs."""

import io
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pinfold.app.catalog import Member
from pinfold.app.facts import Provider
from pinfold.gate.governing import signatures
from pinfold.gate.informing import recorded_facts
from pinfold.model.constitution import Constitution, Files, Source, ToolRecord
from pinfold.model.documents import Author, Request, agent_signer, fresh_id
from pinfold.model.errors import Denied, Invalid, LimitExceeded, nearest
from pinfold.model.facts import FactRecord
from pinfold.model.identity import Passport
from pinfold.model.keys import PrivateKey
from pinfold.model.settings import Settings
from pinfold.rules import slips
from pinfold.rules.constitution import (
    Checked,
    applicable,
    argument_names,
    arguments_differ,
    check_constitution,
    check_rules_apply,
)
from pinfold.store import tables
from pinfold.store.gateway import invitations
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.versions import was_in_force

Q = TypeVar("Q", bound=Request)
NO_ENGINE = Source("engine.yaml", "")


def order(core: Core, kind: type[Q], /, **fields: Any) -> Q:
    return core.operator.sign(kind, **{"request_id": fresh_id(), "time": core.gate.now(), **fields})


def new_passport(
    core: Core, name: str, framework: str, lifetime: timedelta | None = None, agent_id: str | None = None
) -> Passport:
    """Makes a key for the agent and stores it, once the passport is known to be valid."""
    key, now = PrivateKey.generate(), core.gate.now()
    Member.checked("the agent", name=name, source=None)
    passport = Author(core.id, agent_signer(name), key).sign(
        Passport,
        request_id=fresh_id(),
        time=now,
        name=name,
        agent_id=agent_id or str(uuid.uuid4()),
        public_key=key.public_key,
        framework=framework,
        expires_at=None if lifetime is None else now + lifetime,
    )
    core.keyring.store_agent_key(key)
    return passport


@contextmanager
def keys_dropped_if_refused(core: Core, passports: Iterable[Passport]) -> Iterator[None]:
    """After `Unavailable` the keys stay, since the passports may have been admitted."""
    try:
        yield
    except (Invalid, Denied):
        for passport in passports:
            core.keyring.agent_file(passport.key_id).unlink()
        raise


def read_source(file: Path, settings: Settings) -> Source:
    try:
        with file.open("rb") as stream:
            data = stream.read(2 * settings.max_policy_bytes + 4)  # Room for Windows line ends and a byte-order mark.
            if stream.read(1):
                raise LimitExceeded.of(f"{file} has too many bytes", "max_policy_bytes", settings.max_policy_bytes)
        return Source(_shown(file), io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read())
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{_shown(file)}:{line}: this is not UTF-8 text", "Save the file as UTF-8.") from None


def present_engine(tx: Transaction) -> Source:
    active = tables.constitutions.find(tx, version=tables.swarm.get(tx).constitution_version)
    return Source(active.document.engine_file, active.document.engine) if active else NO_ENGINE


def check(
    core: Core, policy: Source, engine: Source, tools: Sequence[ToolRecord], facts: list[FactRecord] | None = None
) -> Checked:
    """Raises `Invalid` if the files cannot be activated. Without `facts`, it takes those that are recorded."""
    facts = core.database.read(recorded_facts) if facts is None else facts
    checked = check_constitution(policy, engine, signatures(tools), core.settings, facts)
    return check_rules_apply(
        checked, tools, core.id, lambda: core.database.read(partial(was_in_force, policy=policy.text))
    )


def constitution(core: Core, policy: Source, engine: Source, checked: Checked) -> Constitution:
    return order(core, Constitution, **dict(files(policy, engine)), cedar_schema=checked.cedar_schema)


def files(policy: Source, engine: Source) -> Files:
    # Only the files' own names are signed: where they lay on one machine is nobody else's business.
    names = {"policy_file": Path(policy.name).name, "engine_file": Path(engine.name).name}
    return Files.checked("the constitution", policy=policy.text, engine=engine.text, **names)


def roles_by_agent(tx: Transaction) -> dict[str, Iterable[str]]:
    """With those who are invited, and yet to join."""
    invited: dict[str, Iterable[str]] = {row.agent: row.document.roles for row in invitations.all(tx)}
    return invited | {agent.name: agent.roles for agent in tables.agents.all(tx)}


def warnings_about(checked: Checked, roles_by_agent: Mapping[str, Iterable[str]]) -> list[str]:
    """Neither an empty policy nor a rule for an agent that is yet to join is an error. More often they are slips."""
    if not checked.rule_ids:
        return ["the constitution has no rules, so nothing is allowed."]
    known, labels = set(roles_by_agent), checked.engine.labels.values()
    strangers = [
        f"the constitution names {name!r}, and there is no such agent. {nearest(name, known)}"
        for name in sorted({*checked.agent_names, *(name for each in labels for name in each.agents)})
        if name not in known
    ]
    held = (role for roles in roles_by_agent.values() for role in roles)
    return [
        *checked.warnings,
        *strangers,
        *slips.in_roles((rule for _, rule in checked.parsed.rules), checked.engine, held),
        *slips.in_tags(checked.policy, checked.engine),
    ]


def warnings_about_fact(provider: Provider, tools: Sequence[ToolRecord]) -> Iterator[str]:
    fact = provider.record
    fitting = [tool for tool in tools if applicable([fact], argument_names(tool))]
    if fact.arguments and not fitting:
        known = {name for tool in tools for name in argument_names(tool)}
        advice = next((f" {nearest(name, known)}" for name in fact.arguments if name not in known), "")
        yield f"the fact {fact.name} applies to nothing: no tool takes {' and '.join(fact.arguments)}.{advice}"
    for tool in fitting:
        for name in argument_names(tool):
            parameter = f"the parameter {name} of the fact {fact.name}"
            if name in (*provider.from_gate, *provider.resources):
                filler = "the gate" if name in provider.from_gate else "the resource"
                yield f"{parameter} is not the argument of {tool.name}: {filler} fills it."
            elif name in provider.takes and arguments_differ(name, provider.takes[name], tool.parameters):
                yield f"{parameter} has another type than in {tool.name}, whose calls may be refused for it."


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
