"""A real swarm without Temporal, on a clock that the test moves. Requests return the gate's own verdicts."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest

from pinfold import App, Recipient, Scope
from pinfold.adapters.plain import PlainAdapter
from pinfold.app.acting import Caller, ToolUse
from pinfold.app.grants import terms
from pinfold.model.calls import ToolCall, ToolResult
from pinfold.model.canonical import sha256
from pinfold.model.capability import CALL, SEND, Capability, CapabilityRevocation, capability_fields
from pinfold.model.content import Content
from pinfold.model.documents import fresh_id
from pinfold.model.envelope import Draft
from pinfold.model.identity import Countersignature
from pinfold.model.runs import RunFinish, RunStart, run_id
from pinfold.model.settings import Settings
from pinfold.model.times import parse_duration
from pinfold.store import everything, tables
from pinfold.store.statements import Rows
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.swarm import Swarm

TABLES = {
    rows.table.name: rows for module in everything.MODULES for rows in vars(module).values() if isinstance(rows, Rows)
}
START = datetime(2030, 1, 7, 12, tzinfo=UTC)
SENDING = Scope.for_action(SEND)
CALLING = Scope.for_action(CALL)
PERMIT = "permit (principal, action, resource);\n"


def forbid(rule_id, condition, action='== Yutha::Action::"SendEnvelope"'):
    return f'@id("{rule_id}") forbid (principal, action {action}, resource) when {{ {condition} }};\n'


POLICY = (
    forbid("no-leaks", 'context.tags.contains("leak")') + forbid("no-spam", 'context.tags.contains("spam")') + PERMIT
)
# Overflows, which Cedar's validator cannot foresee.
ERRING = "context.current_time_unix_ns * 1000 > 0"


def rule(
    name="leaks",
    trigger="forbid_rule_id: no-leaks",
    count=1,
    kind="constitution.evaluate.deny",
    by="principal",
    **stages,
):
    """One enforcement rule, as a line of engine.yaml."""
    counted = f"count_threshold: {count}, time_window: 60s, group_by: {by}"
    detect = f"{{trigger: {{receipt_kind: {kind}, {trigger}}}, {counted}}}"
    listed = "".join(f", {stage}: {{{terms}}}" for stage, terms in stages.items())
    return f"  - {{name: {name}, detect: {detect}{listed}}}\n"


QUARANTINE_AT_ONCE = rule(quarantine="escalate_after: 0s")
EVICT_AT_ONCE = rule("spam", "forbid_rule_id: no-spam", evict="escalate_after: 0s, require_countersign: false")
PER_END_USER = (QUARANTINE_AT_ONCE + EVICT_AT_ONCE).replace("group_by: principal", "group_by: on_behalf_of")


def reason(verdict):
    return verdict.denial.deny_reason.value if verdict.denial else "allow"


def kinds(verdict):
    return [receipt.kind.value for receipt in verdict.receipts]


def plain_agent(name):
    async def agent(input):
        return input

    agent.__name__ = name
    return agent


def together(*jobs):
    """Runs each job on a thread of its own, all from one starting line, and returns their results."""
    line = threading.Barrier(len(jobs))

    def run(job):
        line.wait()
        return job()

    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(run, jobs))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def waiting_for_locks(url):
    """How many of a PostgreSQL database's connections are blocked."""
    with psycopg.connect(url) as connection:
        blocked = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        return connection.execute(blocked).fetchone()[0]


def empty(database):
    def delete_all(tx):
        for rows in TABLES.values():
            rows.delete(tx)

    database.write(delete_all)


class Rig:
    """Alice, Bob and Carol. A send tagged `leak` earns a quarantine, and one tagged `spam` an eviction."""

    def __init__(self, folder, database_url, admission="closed", **settings):
        self.now = START
        self.folder = folder
        self.url = database_url
        self.effects = []
        self._place = {"home": folder / "home", "database_url": database_url}
        self._use(Core.create(Settings.load(**self._place, **settings), admission, lambda: self.now))

        def pay(amount: int, memo: str = "") -> str:
            self.effects.append(("pay", amount))
            return f"paid {amount}"

        def look(word: str) -> str:
            self.effects.append(("look", word))
            return word

        self.tools = {"pay": pay, "look": look}

    def populate(self):
        self.write(POLICY, QUARANTINE_AT_ONCE + EVICT_AT_ONCE)
        self.swarm.apply(self.app())
        return self

    def app(self, name="shop", agents=("alice", "bob", "carol"), tools=None):
        app = App(name, constitution=self.folder / "constitution.cedar", engine=self.folder / "engine.yaml")
        for agent in agents:
            app.agent(plain_agent(agent), listens=agent == "carol", roles=[] if agent == "alice" else ["staff"])
        for tool in self.tools.values() if tools is None else tools:
            app.tool(tool, idempotent=tool.__name__ == "look")
        return app

    def reopen(self, **settings):
        """As a restarted process would, perhaps with other settings."""
        self.swarm.close()
        self._use(self.another(**settings))

    def another(self, **settings):
        """The same swarm, as a second process sees it."""
        return Core.open(Settings.load(**self._place, **settings), lambda: self.now)

    def _use(self, core):
        self.core, self.swarm, self.read = core, Swarm(core), core.database.read

    @property
    def gate(self):
        return self.core.gate

    def wait(self, span):
        self.now += parse_duration(span)

    def write(self, policy, rules=""):
        (self.folder / "constitution.cedar").write_text(policy)
        (self.folder / "engine.yaml").write_text(rules and f"enforcement_rules:\n{rules}")

    def govern(self, policy=POLICY, rules=""):
        self.write(policy, rules)
        return self.swarm.activate(self.folder / "constitution.cedar", self.folder / "engine.yaml")

    def send(self, sender="alice", to="bob", payload="hello", *, step=None, run=None, **fields):
        recipient = Recipient.for_agent(to) if isinstance(to, str) else to
        return self.core.actor(sender).send(Draft(recipient=recipient, payload=payload, **fields), step, run)

    def issue(self, holder="alice", scope=SENDING, **options):
        return self.swarm.issue(holder, scope, **options)

    def narrow(self, parent, holder="alice", to=None, scope=SENDING, **options):
        """Without a parent, the holder issues a root itself."""
        fields = capability_fields(terms(to or holder, scope, options), self.now)
        return self.core.actor(holder).submit(Capability, None, **fields, parent=parent)

    def revoke(self, capability, by="alice"):
        return self.core.actor(by).submit(CapabilityRevocation, None, capability=capability)

    def start(self, agent="alice", envelope=None, **origin):
        execution = fresh_id()
        content = Content.of({"workflow_id": "workflow", "execution": execution, **origin}, "the origin")
        fields = {"run": run_id(execution), "app": "shop", "envelope": envelope, "origin_digest": content.digest}
        return self.core.actor(agent).submit(RunStart, None, content, **fields)

    def run_for(self, end_user, agent="alice"):
        return self.start(agent, on_behalf_of=end_user).or_raise().id

    def finish(self, run, agent="alice"):
        result = Content.of("done", "the result")
        fields = {"run": run, "status": "completed", "result_digest": result.digest}
        return self.core.actor(agent).submit(RunFinish, None, result, **fields)

    def call_request(self, tool="pay", arguments=None, *, agent="alice", step=None, **fields):
        usual = {"amount": 5, "memo": ""} if tool == "pay" else {"word": "fold"}
        content = Content.of(usual if arguments is None else arguments, "the arguments")
        signature = sha256(PlainAdapter.tool_of(self.tools[tool]).parameters.encode())
        fields = {"safety": "idempotent" if tool == "look" else None, **fields}
        fields = {"tool": tool, "parameters_digest": signature, "arguments_digest": content.digest, **fields}
        return self.core.actor(agent).sign(ToolCall, step, **fields), content

    def claim(self, *args, **fields):
        """One attempt's claim. The tool is not run, as if the attempt died there."""
        return self.gate.call(*self.call_request(*args, **fields))

    def report(self, claim, value="paid", agent="alice", step=None, **fields):
        result = Content.of(value, "the result")
        fields = {"call": claim.verdict.id, "status": "returned", "result_digest": result.digest, **fields}
        return self.core.actor(agent).submit(ToolResult, step, result, **fields)

    async def use(self, tool="pay", arguments='{"amount": 5}', *, agent="alice", run=None, **fields):
        """A whole tool call, as a worker makes it: `allow`, or the reason for its denial."""
        caller = Caller(agent=agent, run=run)
        use = ToolUse(tool=tool, arguments=arguments, caller=caller, step=fresh_id(), **fields)
        outcome = await Direct.of(self.core, caller, "root").run_tool(PlainAdapter.tool_of(self.tools[tool]), use)
        return {"returned": "allow"}.get(outcome.status) or outcome.value["deny_reason"]

    def offend(self, agent="alice", tag="leak", **fields):
        """Returns the id of the chain that the offence opened, if it did."""
        verdict = self.send(agent, agent, tags=[tag], **fields)
        return next((r.evidence["chain"] for r in verdict.receipts if r.kind == "enforcement.detect"), None)

    def quarantine(self, agent="alice", **fields):
        assert self.gate.advance(self.offend(agent, **fields)).stage == "quarantine"

    def evict(self, agent="alice", **fields):
        assert self.gate.advance(self.offend(agent, "spam", **fields)).stage == "evict"

    def countersign(self, chain, by, offender="alice"):
        return self.core.actor(by).submit(Countersignature, None, agent=offender, chain=chain)

    def standing(self, agent="alice", on_behalf_of=None):
        return self.swarm.agent_info(agent, on_behalf_of=on_behalf_of).standing.value

    def reputation(self, agent="alice"):
        return str(self.swarm.agent_info(agent).reputation)

    def mail(self, agent="bob"):
        return [message.payload for message in self.swarm.inbox(agent)]

    def receipts(self, kind=None):
        return list(self.swarm.receipts(kind=kind))

    def wakeups(self, kind):
        return [row.target for row in self.read(lambda tx: tables.wakeups.all(tx, kind=kind))]

    def everything(self):
        """Every row of every table, once the log has caught up."""
        self.core.sequencer.catch_up()
        return self.read(lambda tx: {name: rows.all(tx) for name, rows in TABLES.items()})

    def assert_nothing_happened(self):
        assert self.read(tables.deliveries.all) == []
        assert self.effects == []


@pytest.fixture
def admission():
    return "closed"


@pytest.fixture
def bare(tmp_path, database_url, admission):
    """A swarm with no agents and no constitution."""
    rig = Rig(tmp_path, database_url, admission)
    yield rig
    rig.swarm.close()


@pytest.fixture
def rig(bare):
    return bare.populate()


on_postgresql = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
in_open_swarm = pytest.mark.parametrize("admission", ["open"])


def cases(names, table):
    """Parametrizes a test over a table of named cases."""
    return pytest.mark.parametrize(names, table.values(), ids=table)
