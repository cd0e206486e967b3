"""Brings the swarm into line with an app's declarations, in one transaction."""

from collections.abc import Collection
from contextlib import ExitStack, suppress

from pinfold.app.app import App
from pinfold.app.catalog import Catalog, Member
from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.capability import Capability, CapabilityRevocation, Terms, capability_fields
from pinfold.model.constitution import Deployment, Manifest
from pinfold.model.documents import Request
from pinfold.model.errors import Invalid, Unavailable, nearest
from pinfold.model.files import locked
from pinfold.model.identity import Admission, Passport, Standing, Tier
from pinfold.model.pins import Pins
from pinfold.rules.constitution import check_fact
from pinfold.store import tables
from pinfold.store.records import AgentRow, CapabilityRow
from pinfold.store.transaction import Transaction
from pinfold.swarm import orders
from pinfold.swarm.core import Core
from pinfold.swarm.open_runs import open_runs
from pinfold.swarm.pinning import ToolChange, review

_TURN_SECONDS = 4


class Applied(Frozen):
    app: str
    changes: tuple[str, ...]
    """Empty if the swarm already matched."""
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    """What of the app's code is not gated, and may run again after a crash."""
    unaccepted: tuple[ToolChange, ...]
    """What the app's MCP servers have changed, and the operator has not accepted. The warnings show these too."""
    undeclared: tuple[str, ...]
    """The tools of which nobody has said whether they have effects. After a timeout, each is blocked until resolved."""
    open_runs: int
    """How many of the app's runs have yet to end. `Swarm.check_runs` tells whether they can follow its code."""


def apply(core: Core, app: App, catalog: Catalog, accept: Collection[str] = ()) -> Applied:
    """All or nothing, and durable on return. `accept` has the ids of changes to MCP tools."""
    passports: list[Passport] = []
    _ = catalog.listings  # Servers may be slow to start, so they are asked before the lock is taken.
    with ExitStack() as turn, orders.keys_dropped_if_refused(core, passports):
        # Two applies at once would each plan against the same swarm, and the gate would refuse the second.
        # That is safe, so one that is frozen is not waited for.
        with suppress(Unavailable):
            turn.enter_context(locked(core.home / "apply.lock", _TURN_SECONDS))
        found = review(core, catalog, accept)
        catalog.pin(found.offered)
        try:
            plan = core.database.read(lambda tx: _Plan(core, app, catalog, found.pins(), tx, passports))
            if plan.requests:
                core.gate.submit_together(plan.requests)
        except Invalid as error:
            if found.unaccepted:  # A rule may name a tool or an argument that waits to be accepted.
                error.advice = f"{error.advice} {found.advice()}".strip()
            raise
    return Applied(
        app=app.name,
        changes=(*plan.changes, *found.changes()),
        warnings=(*plan.warnings, *found.warnings()),
        notes=tuple(note for adapter in catalog.adapters for note in adapter.notes(catalog)),
        unaccepted=tuple(found.unaccepted),
        undeclared=tuple(catalog.undeclared()),
        open_runs=len(core.database.read(lambda tx: open_runs(tx, app.name))),
    )


class _Plan:
    def __init__(
        self, core: Core, app: App, catalog: Catalog, pins: Pins | None, tx: Transaction, passports: list[Passport]
    ) -> None:
        """Adds each passport that it makes, with a stored key, to `passports`."""
        self._passports = passports
        self.requests: list[Request] = []
        self.changes: list[str] = []
        self.warnings: list[str] = []
        self._core, self._app, self._catalog, self._tx = core, app, catalog, tx
        self._agents = {agent.name: agent for agent in tables.agents.all(tx)}
        row = tables.apps.find(tx, name=app.name)
        self._before = row.manifest if row else None
        self._tools = catalog.records()
        self._facts = tuple(provider.record for _, provider in sorted(catalog.facts.items()))

        self._check_facts()
        activation, files = self._constitution()
        self._check_names()
        for member in catalog.members.values():
            self._admit(member, self._agents.get(member.name))
        self._deploy(files, pins)
        if activation:
            self._add(activation, "activated the constitution")
        self._grant()

    def _add(self, request: Request, change: str) -> None:
        self.requests.append(request)
        self.changes.append(change)

    def _constitution(self) -> tuple[Request | None, str | None]:
        core, app = self._core, self._app
        active = tables.constitutions.find(self._tx, version=tables.swarm.get(self._tx).constitution_version)
        applied_before = self._before and self._before.constitution_files
        if app.constitution is None:
            if app.engine:
                raise Invalid(f"{app.engine} has no constitution.cedar beside it")
            if active is None:
                self.warnings.append("no constitution is active, so nothing is allowed. Write constitution.cedar.")
            elif applied_before:
                self.warnings.append("the app has no constitution.cedar any more. The active constitution stays.")
            return None, None
        policy = orders.read_source(app.constitution, core.settings)
        own_engine = app.engine and orders.read_source(app.engine, core.settings)
        files = fingerprint(policy.text, own_engine and own_engine.text)
        engine = own_engine or orders.present_engine(self._tx)
        if active and (active.document.policy, active.document.engine) == (policy.text, engine.text):
            if not own_engine and engine.text and applied_before not in (None, files):
                self.warnings.append("the app has no engine.yaml, so the present enforcement rules stay.")
            return None, files
        if applied_before == files:
            self.warnings.append(
                "the active constitution is not this app's: another was activated after its files last changed."
            )
            return None, files
        if not applied_before and (owner := self._other_app_with_files()):
            raise Invalid(
                f"a swarm has one constitution, and {app.name}'s would replace that of the app {owner}",
                "Give both the same files, or this one none. To replace it, `pinfold constitution activate` these.",
            )
        others = [row.manifest for row in tables.apps.all(self._tx) if self._stays(row.name)]
        tools = [*(tool for other in others for tool in other.tools), *self._tools]
        facts = [*(fact for other in others for fact in other.facts), *self._facts]
        checked = orders.check(core, policy, engine, tools, facts)
        roles = orders.roles_by_agent(self._tx)
        for name, member in self._catalog.members.items():
            roles[name] = roles.get(name, ()) if member.roles is None else member.roles
        self.warnings += orders.warnings_about(checked, roles)
        return orders.constitution(core, policy, engine, checked), files

    def _stays(self, other_app: str) -> bool:
        """False for this app, and for one that loses all its agents to it: that one is being renamed."""
        agents = {agent.name for agent in self._agents.values() if agent.app == other_app}
        return other_app != self._app.name and not (agents and agents <= self._catalog.members.keys())

    def _other_app_with_files(self) -> str | None:
        apps = tables.apps.all(self._tx)
        return next((row.name for row in apps if row.manifest.constitution_files and self._stays(row.name)), None)

    def _check_facts(self) -> None:
        for provider in self._catalog.facts.values():
            check_fact(provider.record)
            self.warnings += orders.warnings_about_fact(provider, self._tools)

    def _check_names(self) -> None:
        """A misspelt name in a declaration would leave the real tool without its capability."""
        tools = self._catalog.tools
        for terms in self._app.grants.values():
            if unknown := min(set(terms.scope.tools or ()).difference(tools), default=None):
                raise Invalid(
                    f"the capability {terms.name} names {unknown!r}, which is no tool", nearest(unknown, tools)
                )
        declared = {name for _, name in self._app.grants}
        for tool in tools.values():
            if tool.capability and tool.capability not in declared:
                issued = (tables.capabilities.find(self._tx, **{key: tool.capability}) for key in ("id", "name"))
                if not any(issued):
                    self.warnings.append(
                        f"{tool.name} requires the capability {tool.capability!r}, which nobody holds, "
                        f"so it will be refused. {nearest(tool.capability, declared)}"
                    )

    def _admit(self, member: Member, agent: AgentRow | None) -> None:
        present = {"tier": Tier.STANDARD, "roles": (), "require_capability": False}
        if agent:
            present = {key: getattr(agent, key) for key in present}
        wanted = {
            key: value if getattr(member, key) is None else getattr(member, key) for key, value in present.items()
        }
        if agent is None:
            passport = orders.new_passport(self._core, member.name, self._catalog.adapter(member.name).framework)
            self._passports.append(passport)
            admission = orders.order(self._core, Admission, agent=member.name, passport=passport, **wanted)
            self._add(admission, f"admitted {member.name}")
        elif agent.outside:
            raise Invalid(
                f"{agent.name} has joined from outside, and its key is not here",
                "Leave it out of the app, or rename yours.",
            )
        elif agent.status is not Standing.ACTIVE:
            self.warnings.append(
                f"{agent.name} is {agent.status}, and stays so. `pinfold agent readmit` would undo that."
            )
        elif wanted != present:
            self._add(orders.order(self._core, Admission, agent=member.name, **wanted), f"updated {member.name}")

    def _deploy(self, files: str | None, pins: Pins | None) -> None:
        members = self._catalog.members
        manifest = Manifest(
            app=self._app.name,
            agents=tuple(members),
            listeners=tuple(name for name, member in members.items() if member.listens),
            tools=self._tools,
            facts=self._facts,
            constitution_files=files,
            pins=pins,
        )
        moved = [agent for name in members if (agent := self._agents.get(name)) and agent.app != manifest.app]
        self.warnings += [f"{agent.name} moves here from the app {agent.app}." for agent in moved if agent.app]
        if manifest != self._before or moved:
            self._add(orders.order(self._core, Deployment, manifest=manifest), "recorded the app and its tools")

    def _grant(self) -> None:
        subjects = {*self._catalog.members, *(self._before.agents if self._before else ())}
        for subject in sorted(subjects):
            for row in tables.live_capabilities.all(self._tx, subject=subject):
                declared = self._app.grants.get((subject, row.name or ""))
                ours = row.document.app and (subject in self._catalog.members or row.document.app == self._app.name)
                if (ours or declared) and not (declared and _matches(row, declared)):
                    revocation = orders.order(self._core, CapabilityRevocation, capability=row.id, superseded=True)
                    self._add(revocation, f"revoked the superseded capability {row.name} of {subject}")
        for (subject, name), terms in self._app.grants.items():
            latest = tables.latest_capability_named.first(self._tx, subject=subject, name=name)
            stopped = subject in self._agents and self._agents[subject].status is not Standing.ACTIVE
            if latest and latest.ended == "revoked":
                self.warnings.append(
                    f"the capability {name} of {subject} was revoked, and stays so. Rename it to issue anew."
                )
            elif not stopped and (latest is None or latest.ended or not _matches(latest, terms)):
                fields = capability_fields(terms, self._core.gate.now())
                self._add(
                    orders.order(self._core, Capability, **fields, app=self._app.name), f"issued {name} to {subject}"
                )


def _matches(row: CapabilityRow, terms: Terms) -> bool:
    fields = capability_fields(terms, row.document.time)
    return all(getattr(row.document, key) == value for key, value in fields.items())
