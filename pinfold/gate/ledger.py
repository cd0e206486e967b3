"""What one transaction of the gate knows and writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn, Protocol

from pinfold.model.caching import cached_property
from pinfold.model.constitution import Source
from pinfold.model.content import Content
from pinfold.model.documents import Author
from pinfold.model.engine import Engine
from pinfold.model.errors import Invalid, LimitExceeded, Unavailable, nearest
from pinfold.model.events import Happening
from pinfold.model.receipt import Receipt, ReceiptKind, Stub
from pinfold.model.settings import Settings
from pinfold.model.times import format_time
from pinfold.model.webhooks import Topic
from pinfold.rules.constitution import Policy, parse_engine
from pinfold.rules.webhooks import topic_of
from pinfold.store import announcements, streams, tables
from pinfold.store.records import AgentRow, SwarmRow, WakeupRow
from pinfold.store.schema import REVISION
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class InForce:
    id: str
    policy: Policy
    engine: Engine


class ParsedConstitution:
    """Keeps the constitution that was last in force, parsed."""

    def __init__(self) -> None:
        self._latest: InForce | None = None

    def get(self, tx: Transaction, swarm: SwarmRow) -> InForce | None:
        if swarm.constitution_id is None:
            return None
        latest = self._latest
        if latest is None or latest.id != swarm.constitution_id:
            document = tables.constitutions.get(tx, version=swarm.constitution_version).document
            with tx.computing():
                engine = parse_engine(Source(document.engine_file, document.engine))
                latest = self._latest = InForce(swarm.constitution_id, Policy(document.policy), engine)
        return latest

    def engine(self, tx: Transaction) -> Engine:
        """Outside a request. It is empty until a constitution is active."""
        in_force = self.get(tx, tables.swarm.get(tx))
        return in_force.engine if in_force else Engine()


class LogKeys(Protocol):
    def log_of(self, swarm: SwarmRow) -> Author:
        """The log's signer, with the key that this row names."""


class Ledger:
    def __init__(self, tx: Transaction, log: LogKeys, settings: Settings, parsed: ParsedConstitution) -> None:
        self.tx = tx
        self.settings = settings
        self.receipts: list[Stub] = []
        self.woke = False
        self.end_users: dict[str, str | None] = {}
        """The pseudonym for each run that has been read."""
        self._unwritten: list[dict[str, Any]] = []
        self._untold: dict[str, list[streams.Told]] = {}
        self._log = log
        self._parsed = parsed

    @property
    def now(self) -> datetime:
        return self.tx.now

    @cached_property
    def swarm(self) -> SwarmRow:
        swarm = tables.swarm.get(self.tx)
        if swarm.upgraded_to not in (None, REVISION):
            # Runs wait through this, for a worker with the new code.
            raise Unavailable(f"the store has been upgraded to format {swarm.upgraded_to}", "Upgrade Pinfold here too.")
        return swarm

    @cached_property
    def constitution(self) -> InForce | None:
        return self._parsed.get(self.tx, self.swarm)

    def reread_swarm(self) -> None:
        for name in ("swarm", "constitution"):
            vars(self).pop(name, None)

    def lock_agent(self, name: str) -> AgentRow:
        return self.tx.lock([name]).get(name) or no_such_agent(self.tx, name)

    def end_user_of(self, run: str) -> str | None:
        if run not in self.end_users:
            row = tables.runs.find(self.tx, id=run)
            self.end_users[run] = row.end_user if row else None
        return self.end_users[run]

    def record(
        self,
        kind: ReceiptKind,
        agent: str | None,
        evidence: dict[str, Any],
        *,
        causes: Iterable[str | None] = (),
        run: str | None = None,
        end_user: str | None = None,
        request: dict[str, Any] | None = None,
    ) -> str:
        """Signs a receipt and returns its id. It is durable when the transaction commits.

        One of a run always has that run's end user.
        """
        now, end_user = self.tx.now, self.end_user_of(run) if run else end_user
        evidence = {name: value for name, value in evidence.items() if value is not None}
        # Having read the row, this transaction commits before any rotation does: see `hold_off_receipts`.
        receipt_id, text = self._log.log_of(self.swarm).sign_json(
            Receipt,
            time=format_time(now),
            kind=kind,
            agent=agent,
            run=run,
            end_user=end_user,
            causes=tuple(dict.fromkeys(filter(None, causes))),
            evidence=evidence,
            request=request,
        )
        if len(text) > self.settings.max_receipt_bytes:
            what = f"the {kind} receipt would have {len(text):,} bytes"
            raise LimitExceeded.of(what, "max_receipt_bytes", self.settings.max_receipt_bytes)
        row = {"id": receipt_id, "kind": str(kind), "agent": agent, "end_user": end_user, "run": run, "time": now}
        row["document"] = text.decode()
        self._unwritten.append(row)
        self.receipts.append(
            Stub(id=receipt_id, kind=kind, agent=agent, end_user=end_user, time=now, evidence=evidence)
        )
        if topic := topic_of(kind, evidence):
            self._announce(topic, receipt_id, text.decode())
        return receipt_id

    def tell(self, run: str | None, happening: Happening, content_digest: str | None = None) -> None:
        """Adds to the run's events, if there is a run."""
        if run:
            self._untold.setdefault(run, []).append(streams.Told(happening, content_digest))

    def close(self) -> None:
        """Writes the events and receipts, as the transaction's last statements."""
        for run in sorted(self._untold):
            streams.append(self.tx, run, self._untold[run])
        self.tx.execute_for_each(tables.append_receipt, self._unwritten)

    def keep(self, content: Content, run: str | None = None) -> str:
        return tables.put_content(self.tx, content, run, self.now)

    def wake(self, wakeup: WakeupRow) -> None:
        tables.wakeups.insert(self.tx, wakeup)
        self.woke = True

    def _announce(self, topic: Topic, receipt_id: str, receipt: str) -> None:
        for name, webhook in self.constitution.engine.webhooks.items() if self.constitution else ():
            if topic in webhook.topics:
                row = announcements.AnnouncementRow(name, receipt_id, receipt, self.now, self.now)
                announcements.rows.insert(self.tx, row)


def no_such_agent(tx: Transaction, name: str) -> NoReturn:
    names = (agent.name for agent in tables.agents.all(tx))
    raise Invalid(f"there is no agent named {name[:128]!r}", nearest(name, names))
