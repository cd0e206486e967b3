"""The tables. A change here needs a migration beside it; a test compares the two."""

from typing import Any

from sqlalchemy import Column, Index, Integer, MetaData, PrimaryKeyConstraint, Table, Text, UniqueConstraint, text

from pinfold.model.calls import CallState
from pinfold.model.capability import Capability
from pinfold.model.chain import Stage
from pinfold.model.constitution import Constitution, Manifest, ToolRecord
from pinfold.model.engine import EnforcementRule
from pinfold.model.envelope import Message
from pinfold.model.events import Happening
from pinfold.model.identity import AdmissionMode, Standing, Tier
from pinfold.model.receipt import Receipt
from pinfold.model.runs import RunStatus
from pinfold.model.verdict import Verdict
from pinfold.store.columns import Blob, Choice, Flag, Instant, Model, Serial, Strings

REVISION = "0001"
metadata = MetaData()


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _optional(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind)


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=kind is Serial)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where), unique=unique)


swarm = Table(
    "swarm",
    metadata,
    _key("id"),
    _required("admission", Choice(AdmissionMode)),
    _required("constitution_version", Integer),
    _optional("constitution_id"),
    _required("created_at", Instant),
    _required("pseudonym_key"),
    # The same in every row, so that of two racing creates only one inserts.
    Column("sole", Integer, nullable=False, server_default="1"),
    UniqueConstraint("sole", name="one_swarm"),
)

# Every public key that ever signed here, so that old signatures stay checkable.
keys = Table(
    "keys",
    metadata,
    _key("id"),
    _required("signer"),
    _required("public_key"),
    _required("added_at", Instant),
)

agents = Table(
    "agents",
    metadata,
    _key("name"),
    _required("agent_id"),
    _required("passport_id"),
    _required("key_id"),
    _required("framework"),
    _required("tier", Choice(Tier)),
    _required("roles", Strings),
    _optional("expires_at", Instant),
    _required("require_capability", Flag),
    _required("self_registered", Flag),
    _required("status", Choice(Standing)),
    _required("quarantines", Integer),
    _required("cases", Integer),
    _required("reputation_percent", Integer),
    _required("mandates", Strings),
    _optional("app"),
    _required("listens", Flag),
)

roles = Table("roles", metadata, _key("role"), _key("agent"), Index("roles_by_agent", "agent"))

apps = Table("apps", metadata, _key("name"), _required("manifest", Model(Manifest)))

tools = Table("tools", metadata, _key("name"), _key("app"), _required("record", Model(ToolRecord)))

constitutions = Table(
    "constitutions",
    metadata,
    _key("version", Integer),
    _required("id"),
    _required("document", Model(Constitution)),
    _required("receipt_id"),
)

capabilities = Table(
    "capabilities",
    metadata,
    _key("seq", Serial),
    _required("id"),
    _required("subject"),
    _optional("name"),
    _required("document", Model(Capability)),
    _required("receipt_id"),
    _optional("ended"),
    UniqueConstraint("id", name="capabilities_by_id"),
    Index("capabilities_by_subject", "subject", "ended"),
    _partial("capabilities_by_name", "subject", "name", where="name IS NOT NULL"),
)

uses = Table(
    "uses",
    metadata,
    _key("seq", Serial),
    _required("capability_id"),
    _required("at", Instant),
    Index("uses_by_capability", "capability_id", "at"),
)

answers = Table(
    "answers",
    metadata,
    _required("signer"),
    _required("request_id"),
    _optional("intent"),
    _required("verdict", Model(Verdict)),
    PrimaryKeyConstraint("signer", "request_id"),
)

contents = Table(
    "contents",
    metadata,
    _key("digest"),
    _required("encoding"),
    _required("salt"),
    _required("body", Blob),
    _optional("owner"),
    _required("stored_at", Instant),
)

receipts = Table(
    "receipts",
    metadata,
    _key("seq", Serial),
    _required("id"),
    _required("kind"),
    _optional("agent"),
    _optional("run"),
    _required("time", Instant),
    _required("document", Model(Receipt)),
    _optional("end_user"),
    # Searches scan this instead of the documents. It grows at one end, so a request's receipts share a page of it;
    # an index by kind, agent or id would cost a page each to write and sync.
    Index("receipts_in_brief", "seq", "kind", "agent"),
    _partial("receipts_by_run", "run", "seq", where="run IS NOT NULL"),
    _partial("receipts_by_end_user", "end_user", "seq", where="end_user IS NOT NULL"),
)

deliveries = Table(
    "deliveries",
    metadata,
    _key("seq", Serial),
    _required("envelope_id"),
    _required("agent"),
    _required("heading", Model(Message)),
    _required("payload_digest"),
    _required("receipt_id"),
    _required("depth", Integer),
    _optional("expires_at", Instant),
    _optional("sender_run"),
    _optional("end_user"),
    _optional("answers"),
    _optional("waiting_for_app"),
    _optional("run"),
    UniqueConstraint("envelope_id", "agent", name="deliveries_by_envelope"),
    Index("deliveries_by_agent", "agent", "seq"),
    _partial("deliveries_by_question", "answers", where="answers IS NOT NULL"),
    _partial("deliveries_waiting", "agent", "end_user", where="waiting_for_app IS NOT NULL"),
)

runs = Table(
    "runs",
    metadata,
    _key("id"),
    _required("app"),
    _required("agent"),
    _required("workflow_id"),
    _required("execution"),
    _optional("session"),
    _optional("on_behalf_of"),
    _optional("end_user"),
    _optional("intent"),
    _optional("envelope_id"),
    _required("depth", Integer),
    _required("status", Choice(RunStatus)),
    _required("receipt_id"),
    _required("started_at", Instant),
    _optional("finished_at", Instant),
    _optional("result_digest"),
    Index("runs_by_workflow", "workflow_id"),
    Index("runs_by_start", "started_at"),
    _partial("runs_by_end_user", "end_user", "started_at", where="end_user IS NOT NULL"),
    _partial("runs_open", "end_user", "id", where="finished_at IS NULL"),
)

run_agents = Table("run_agents", metadata, _key("run"), _key("agent"))

steps = Table("steps", metadata, _key("run"), _key("id"), _required("entry", Blob))

prompts = Table(
    "prompts",
    metadata,
    _key("id"),
    _required("run"),
    _required("agent"),
    _required("question_digest"),
    _required("receipt_id"),
    _required("asked_at", Instant),
    _optional("answer_digest"),
    _partial("prompts_open", "run", where="answer_digest IS NULL"),
)

turns = Table(
    "turns",
    metadata,
    _key("seq", Serial),
    _required("session_key"),
    _required("run"),
    _required("items_digest"),
    UniqueConstraint("run", name="turns_by_run"),
    Index("turns_by_session", "session_key", "seq"),
)

sessions = Table("sessions", metadata, _key("key"), _optional("last"))

session_names = Table("session_names", metadata, _key("key"), _required("session_key"))

places = Table(
    "places",
    metadata,
    _key("seq", Serial),
    _required("session_key"),
    _required("run"),
    _required("workflow_id"),
    _optional("ended", Flag),
    UniqueConstraint("run", name="places_by_run"),
    _partial("places_in_line", "session_key", "seq", where="ended IS NULL"),
)

streams = Table(
    "streams",
    metadata,
    _key("run"),
    _required("length", Integer),
    _optional("ended_at", Instant),
    _partial("streams_ended", "ended_at", where="ended_at IS NOT NULL"),
)

events = Table(
    "events",
    metadata,
    _key("run"),
    _key("number", Integer),
    _required("time", Instant),
    _required("happening", Model(Happening)),
    _optional("content_digest"),
    _optional("call"),
    _optional("attempt"),
    _partial("events_by_call", "run", "call", "number", where="call IS NOT NULL"),
)

calls = Table(
    "calls",
    metadata,
    _key("id"),
    _required("agent"),
    _required("tool"),
    _optional("run"),
    _optional("session"),
    _required("state", Choice(CallState)),
    _required("on_retry"),
    _required("attempt"),
    _required("attempts", Integer),
    _optional("capability_id"),
    _required("arguments_digest"),
    _required("receipt_id"),
    _required("started_at", Instant),
    _optional("result_status"),
    _optional("result_digest"),
    Index("calls_by_state", "state", "tool"),
)

cases = Table(
    "cases",
    metadata,
    _key("agent"),
    _key("acting_for"),
    _required("standing", Choice(Standing)),
    _required("changed_at", Instant),
    _optional("evicted_by"),
    Index("cases_by_change", "agent", "changed_at"),
)

offences = Table(
    "offences",
    metadata,
    _key("seq", Serial),
    _required("agent"),
    _required("acting_for"),
    _required("rule_name"),
    _required("at", Instant),
    _required("receipt_id"),
    Index("offences_by_agent", "agent", "acting_for", "rule_name", "at"),
)

chains = Table(
    "chains",
    metadata,
    _key("id"),
    _required("agent"),
    _required("acting_for"),
    _required("rule_name"),
    _required("rule", Model(EnforcementRule)),
    _required("stage", Choice(Stage)),
    _required("stage_at", Instant),
    _required("receipt_id"),
    _optional("advice"),
    _optional("quarantined_at", Instant),
    _optional("relapsed_at", Instant),
    _optional("countersigned_at", Instant),
    _optional("countersign_receipt_id"),
    _optional("closed_at", Instant),
    _optional("due_at", Instant),
    _partial("chains_open", "acting_for", "agent", "rule_name", where="closed_at IS NULL", unique=True),
    _partial("chains_due", "due_at", where="due_at IS NOT NULL"),
)

wakeups = Table(
    "wakeups",
    metadata,
    _key("seq", Serial),
    _required("kind"),
    _required("target"),
    _optional("agent"),
    sqlite_autoincrement=True,
)
