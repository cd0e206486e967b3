"""A swarm, as its operator sees and changes it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, Unpack, cast

from pinfold.app.app import App
from pinfold.app.grants import GrantOptions, terms
from pinfold.model.calls import Resolution
from pinfold.model.capability import Capability, CapabilityRevocation, Scope, capability_fields
from pinfold.model.content import Content, plain_json
from pinfold.model.documents import Request
from pinfold.model.end_users import ANYONE
from pinfold.model.envelope import Message
from pinfold.model.errors import Invalid, nearest
from pinfold.model.identifiers import refusing_bad_identifiers
from pinfold.model.identity import Admission, Passport, Release, Revocation
from pinfold.model.receipt import Receipt
from pinfold.model.runs import InputAnswer, RunStatus
from pinfold.model.settings import Settings
from pinfold.model.story import Story
from pinfold.model.times import duration
from pinfold.store import search, tables
from pinfold.swarm import orders, spending, views
from pinfold.swarm.apply import Applied, apply
from pinfold.swarm.constitutions import Constitutions
from pinfold.swarm.core import Core
from pinfold.swarm.erasure import Erasure
from pinfold.swarm.exporting import Exporting
from pinfold.swarm.handle import AgentHandle
from pinfold.swarm.holds import Holds
from pinfold.swarm.invitations import Invitations
from pinfold.swarm.listing import listing, receipt_filter
from pinfold.swarm.logged import Logged
from pinfold.swarm.open_runs import RunsChecked, check_runs
from pinfold.swarm.people import People
from pinfold.swarm.rotation import Rotation
from pinfold.swarm.views import AgentInfo, CapabilityInfo, CaseInfo, Prompt, RunInfo, UnknownOutcome
from pinfold.swarm.why.finding import why
from pinfold.swarm.witnessed import Witnessed


@refusing_bad_identifiers
class Swarm(Constitutions, People, Logged, Exporting, Witnessed, Invitations, Rotation, Erasure, Holds):
    """Methods that change the swarm need the operator's key, and return once the change is on disk.

    `on_behalf_of` is always an end user's id, or the pseudonym that receipts have for it.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self._read = core.database.read
        self.id = core.id
        self.home = core.home

    @classmethod
    def create(cls, home: str | Path | None = None, *, admission: str = "closed", **settings: Any) -> Self:
        """Makes a swarm in `home`, by default `$PINFOLD_HOME` or `./.pinfold`. `settings` beat the environment's."""
        return cls(Core.create(Settings.load(home=home, **settings), admission))

    @classmethod
    def open(cls, home: str | Path | None = None, **settings: Any) -> Self:
        return cls(Core.open(Settings.load(home=home, **settings)))

    def close(self) -> None:
        self._core.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def apply(self, app: App, *, accept: str | Iterable[str] = ()) -> Applied:
        """Admits, records, issues and activates what the app declares. What was revoked or evicted stays so.

        What an MCP server has changed is returned in `unaccepted`. To accept a change, give its `id` in `accept`.
        """
        return apply(self._core, app, app.catalog(), {accept} if isinstance(accept, str) else set(accept))

    async def check_runs(self, app: App, *, accept: str | Iterable[str] = ()) -> RunsChecked:
        """Replays the app's open runs against its code as it is here, and names those that would stop.

        It takes no step and writes nothing, but I/O outside steps is repeated. `accept` is as for `apply`.
        """
        return await check_runs(self._core, app.catalog(), {accept} if isinstance(accept, str) else set(accept))

    def agent(self, name: str) -> AgentHandle:
        """Acts as an agent whose key is here."""
        return AgentHandle(self._core, name)

    def add_agent(
        self,
        name: str,
        *,
        framework: str = "python",
        tier: str = "standard",
        roles: Iterable[str] = (),
        require_capability: bool = False,
        expires: str | timedelta | None = None,
    ) -> AgentHandle:
        with self._new_passport(name, framework, expires) as passport:
            self._order(
                Admission, agent=name, passport=passport, tier=tier, roles=roles, require_capability=require_capability
            )
        return self.agent(name)

    def register(self, name: str, *, framework: str = "python", expires: str | timedelta | None = None) -> AgentHandle:
        """An agent joins an open swarm by itself, at the lowest tier. This needs no operator's key."""
        with self._new_passport(name, framework, expires) as passport:
            self._core.gate.register(passport)
        return self.agent(name)

    def readmit(self, name: str, *, expires: str | timedelta | None = None) -> AgentHandle:
        """Gives a revoked, evicted or expired agent a new passport and key. Revoked capabilities stay revoked."""
        agent = self._core.agent(name)
        kept = {"tier": agent.tier, "roles": agent.roles, "require_capability": agent.require_capability}
        with self._new_passport(name, agent.framework, expires, agent.agent_id) as passport:
            self._order(Admission, agent=name, passport=passport, replaces=agent.passport_id, **kept)
        return self.agent(name)

    def revoke_agent(self, name: str, reason: str | None = None) -> None:
        """Ends an agent's passport and capabilities, and has its runs cancelled."""
        self._order(Revocation, agent=name, reason=reason)

    def release(self, name: str, rule: str | None = None, *, on_behalf_of: str | None = None) -> None:
        """Ends an agent's open enforcement chains, or only the one for `rule`. Those of end users stay.

        With `on_behalf_of` it ends only those for that end user, and an eviction for them too.
        """
        self._order(Release, agent=name, rule=rule, end_user=self._core.end_user(on_behalf_of))

    def issue(self, agent: str, scope: Scope, **options: Unpack[GrantOptions]) -> str:
        """Issues a root capability, and returns its id. From then on the agent needs one for those actions."""
        recorded = {row.name for row in self._read(tables.tools.all)}
        for tool in set(scope.tools or ()) - recorded:
            # A tool may be recorded later, but a near miss would leave the real one free of any capability.
            if close := difflib.get_close_matches(tool.lower(), recorded, n=1, cutoff=0.85):
                raise Invalid(f"there is no tool {tool!r}", f"Did you mean {close[0]!r}? If not, apply its app first.")
        return self._order(Capability, **capability_fields(terms(agent, scope, options), self._core.gate.now()))

    def revoke_capability(self, capability: str, reason: str | None = None) -> None:
        """Ends a capability and all that derives from it."""
        self._order(CapabilityRevocation, capability=self.capability(capability).id, reason=reason)

    def resolve(self, call: str, *, happened: bool, force: bool = False) -> str:
        """Says whether a call with an unknown outcome took effect, which lets its tool run again. Returns its id.

        Without `force`, raises `Invalid` for "it did not" while the attempt may be running, or has reported success.
        """
        row = self._read(lambda tx: views.by_prefix(tx, tables.calls, call))
        if row is None:
            raise Invalid(f"there is no call {call[:64]!r}", "`pinfold runs` lists those with an unknown outcome.")
        return self._order(Resolution, call=row.id, happened=happened, force=force or None)

    def answer(self, prompt: str, data: Any) -> str:
        """Answers a prompt, given by its id or the start of it, with text or any JSON value. Returns its id."""
        row = self._read(lambda tx: views.by_prefix(tx, tables.prompts, prompt))
        if row is None:
            raise Invalid(f"there is no prompt {prompt[:64]!r}", "`pinfold prompts` lists those that wait.")
        content = Content.of(plain_json(data, "the answer", self._core.settings), "the answer")
        answer = orders.order(self._core, InputAnswer, prompt=row.id, payload_digest=content.digest)
        return cast(str, self._core.gate.submit(answer, content).id)

    def prompts(self) -> list[Prompt]:
        """The questions that runs are waiting for a person to answer, oldest first."""
        return self._read(lambda tx: [views.prompt(tx, row) for row in tables.open_prompts.all(tx)])

    def agents(self) -> list[AgentInfo]:
        return self._read(lambda tx: [views.agent_info(tx, agent) for agent in tables.agents.all(tx)])

    def agent_info(self, name: str, *, on_behalf_of: str | None = None) -> AgentInfo:
        """With `on_behalf_of`, its standing and chains are those that hold as it acts for that end user."""
        agent, end_user = self._core.agent(name), self._core.end_user(on_behalf_of)
        return self._read(lambda tx: views.agent_info(tx, agent, end_user))

    def cases(self, agent: str, limit: int = 1000) -> list[CaseInfo]:
        """The end users for whom an agent has an open chain or is evicted: the latest to change, oldest first."""
        name = self._core.agent(agent).name
        rows = self._read(lambda tx: tables.latest_cases.all(tx, agent=name, limit=limit))
        return self._read(lambda tx: [views.case_info(tx, row) for row in reversed(rows)])

    def capabilities(self, agent: str | None = None) -> list[CapabilityInfo]:
        """Oldest first."""
        only = {"subject": self._core.agent(agent).name} if agent else {}
        rows = self._read(lambda tx: tables.capabilities.all(tx, **only))
        return self._read(lambda tx: [views.capability_info(tx, row) for row in rows])

    def capability(self, reference: str) -> CapabilityInfo:
        """By its id, or the start of it."""
        return self._read(lambda tx: views.capability(tx, reference))

    def inbox(self, agent: str, limit: int = 1000) -> list[Message]:
        """An agent's latest unexpired mail, oldest first. Reading it changes nothing."""
        name = self._core.agent(agent).name
        rows = self._read(lambda tx: tables.latest_deliveries.all(tx, agent=name, now=tx.now, limit=limit))
        return self._read(lambda tx: [tables.message(tx, row) for row in reversed(rows)])

    def runs(self, limit: int = 1000, *, on_behalf_of: str | None = None, status: str | None = None) -> list[RunInfo]:
        """The latest runs, oldest first."""
        acting_for = self._core.end_user(on_behalf_of) or ANYONE
        if status not in (None, *RunStatus):
            raise Invalid(f"{str(status)[:64]!r} is not the status of a run", nearest(str(status), map(str, RunStatus)))
        query = tables.latest_runs if status is None else tables.latest_runs_as
        rows = self._read(lambda tx: query.all(tx, acting_for, limit=limit, status=status))
        return self._read(lambda tx: [views.run_info(tx, run) for run in reversed(rows)])

    def run_info(self, id: str) -> RunInfo:
        """By the run's id, the start of that, or its workflow's id."""
        if (run := self._read(lambda tx: views.find_run(tx, id))) is None:
            raise views.no_such_run(id)
        return self._read(lambda tx: views.run_info(tx, run))

    def budgets(
        self,
        name: str | None = None,
        *,
        agent: str | None = None,
        run: str | None = None,
        on_behalf_of: str | None = None,
        limit: int = 20,
    ) -> list[spending.BudgetInfo]:
        """What is spent of each budget: by the agent, run or end user given, or else by the latest `limit` to spend."""
        return spending.budgets(self._core, name, agent, run, on_behalf_of, limit)

    def unknown_outcomes(self) -> list[UnknownOutcome]:
        return self._read(views.unknown_outcomes)

    def receipts(
        self,
        *,
        kind: str | None = None,
        agent: str | None = None,
        run: str | None = None,
        on_behalf_of: str | None = None,
        follow: bool = False,
    ) -> Iterator[Receipt]:
        """In the log's order, read a page at a time. With `follow` it never ends, and waits for more."""
        only = receipt_filter(self._core, kind, agent, run, on_behalf_of)
        return (receipt for _, receipt in listing(self._core, only, follow))

    def receipt_counts(
        self,
        *,
        kind: str | None = None,
        agent: str | None = None,
        run: str | None = None,
        on_behalf_of: str | None = None,
    ) -> dict[str, int]:
        only = receipt_filter(self._core, kind, agent, run, on_behalf_of)
        return self._read(lambda tx: search.counts(tx, only))

    def why(self, reference: str) -> Story:
        """The story of an agent, a run or a receipt, by its name or id, or the start of that."""
        return why(self._core, reference)

    def _order(self, kind: type[Request], /, **fields: Any) -> str:
        return cast(str, self._core.gate.submit(orders.order(self._core, kind, **fields)).id)

    @contextmanager
    def _new_passport(
        self, name: str, framework: str, expires: str | timedelta | None, agent_id: str | None = None
    ) -> Iterator[Passport]:
        lifetime = None if expires is None else duration(expires, "expires")
        passport = orders.new_passport(self._core, name, framework, lifetime, agent_id)
        with orders.keys_dropped_if_refused(self._core, [passport]):
            yield passport


def core_of(swarm: Swarm) -> Core:
    """For the rest of Pinfold, and not for its users."""
    return swarm._core
