"""The tables. A change here needs a migration beside it; a test compares the two."""

from sqlalchemy import Column, Index, Integer, PrimaryKeyConstraint, Table, UniqueConstraint

from pinfold.model.calls import CallState
from pinfold.model.capability import Capability
from pinfold.model.chain import Stage
from pinfold.model.constitution import Constitution, Manifest, ToolRecord
from pinfold.model.engine import EnforcementRule
from pinfold.model.envelope import Message
from pinfold.model.events import Happening
from pinfold.model.identity import AdmissionMode, Standing, Tier
from pinfold.model.receipt import Receipt
from pinfold.model.runs import Ending, RunStatus
from pinfold.model.verdict import Verdict
from pinfold.store.columns import Blob, Choice, Flag, Instant, Model, Serial, Strings
from pinfold.store.declaring import key, metadata, optional, partial_index, required

REVISION = "0002"

swarm = Table(
    "swarm",
    metadata,
    key("id"),
    required("admission", Choice(AdmissionMode)),
    required("constitution_version", Integer),
    optional("constitution_id"),
    required("created_at", Instant),
    required("pseudonym_key"),
    # The same in every row, so that of two racing creates only one inserts.
    Column("sole", Integer, nullable=False, server_default="1"),
    optional("labelled", Flag),
    optional("log_key_id"),
    optional("operator_key_id"),
    optional("upgraded_to"),
    optional("temporal"),
    UniqueConstraint("sole", name="one_swarm"),
)

# Every public key that ever signed here, so that old signatures stay checkable.
keys = Table(
    "keys",
    metadata,
    key("id"),
    required("signer"),
    required("public_key"),
    required("added_at", Instant),
)

agents = Table(
    "agents",
    metadata,
    key("name"),
    required("agent_id"),
    required("passport_id"),
    required("key_id"),
    required("framework"),
    required("tier", Choice(Tier)),
    required("roles", Strings),
    optional("expires_at", Instant),
    required("require_capability", Flag),
    required("self_registered", Flag),
    required("status", Choice(Standing)),
    required("quarantines", Integer),
    required("cases", Integer),
    required("reputation_percent", Integer),
    required("mandates", Strings),
    optional("app"),
    required("listens", Flag),
    optional("outside", Flag),
)

roles = Table("roles", metadata, key("role"), key("agent"), Index("roles_by_agent", "agent"))

apps = Table("apps", metadata, key("name"), required("manifest", Model(Manifest)))

tools = Table("tools", metadata, key("name"), key("app"), required("record", Model(ToolRecord)))

constitutions = Table(
    "constitutions",
    metadata,
    key("version", Integer),
    required("id"),
    required("document", Model(Constitution)),
    required("receipt_id"),
)

capabilities = Table(
    "capabilities",
    metadata,
    key("seq", Serial),
    required("id"),
    required("subject"),
    optional("name"),
    required("document", Model(Capability)),
    required("receipt_id"),
    optional("ended"),
    UniqueConstraint("id", name="capabilities_by_id"),
    Index("capabilities_by_subject", "subject", "ended"),
    partial_index("capabilities_by_name", "subject", "name", where="name IS NOT NULL"),
)

uses = Table(
    "uses",
    metadata,
    key("seq", Serial),
    required("capability_id"),
    required("at", Instant),
    Index("uses_by_capability", "capability_id", "at"),
)

answers = Table(
    "answers",
    metadata,
    required("signer"),
    required("request_id"),
    optional("intent"),
    required("verdict", Model(Verdict)),
    PrimaryKeyConstraint("signer", "request_id"),
)

contents = Table(
    "contents",
    metadata,
    key("digest"),
    required("encoding"),
    required("salt"),
    required("body", Blob),
    optional("owner"),
    required("stored_at", Instant),
)

receipts = Table(
    "receipts",
    metadata,
    key("seq", Serial),
    required("id"),
    required("kind"),
    optional("agent"),
    optional("run"),
    required("time", Instant),
    required("document", Model(Receipt)),
    optional("end_user"),
    # Searches scan this instead of the documents. It grows at one end, so a request's receipts share a page of it;
    # an index by kind, agent or id would cost a page each to write and sync.
    Index("receipts_in_brief", "seq", "kind", "agent"),
    partial_index("receipts_by_run", "run", "seq", where="run IS NOT NULL"),
    partial_index("receipts_by_end_user", "end_user", "seq", where="end_user IS NOT NULL"),
)

deliveries = Table(
    "deliveries",
    metadata,
    key("seq", Serial),
    required("envelope_id"),
    required("agent"),
    required("heading", Model(Message)),
    required("payload_digest"),
    required("receipt_id"),
    required("depth", Integer),
    optional("expires_at", Instant),
    optional("sender_run"),
    optional("end_user"),
    optional("answers"),
    optional("waiting_for_app"),
    optional("run"),
    optional("held", Flag),
    UniqueConstraint("envelope_id", "agent", name="deliveries_by_envelope"),
    Index("deliveries_by_agent", "agent", "seq"),
    partial_index("deliveries_by_question", "answers", where="answers IS NOT NULL"),
    partial_index("deliveries_waiting", "agent", "end_user", where="waiting_for_app IS NOT NULL"),
)

runs = Table(
    "runs",
    metadata,
    key("id"),
    required("app"),
    required("agent"),
    required("workflow_id"),
    required("execution"),
    optional("session"),
    optional("on_behalf_of"),
    optional("end_user"),
    optional("intent"),
    optional("envelope_id"),
    required("depth", Integer),
    required("status", Choice(RunStatus)),
    required("receipt_id"),
    required("started_at", Instant),
    optional("finished_at", Instant),
    optional("result_digest"),
    optional("ending", Model(Ending)),
    optional("resume"),
    optional("resumed_as"),
    optional("held", Flag),
    Index("runs_by_workflow", "workflow_id"),
    Index("runs_by_start", "started_at"),
    partial_index("runs_by_end_user", "end_user", "started_at", where="end_user IS NOT NULL"),
    partial_index("runs_open", "end_user", "id", where="finished_at IS NULL"),
)

run_agents = Table("run_agents", metadata, key("run"), key("agent"))

steps = Table("steps", metadata, key("run"), key("id"), required("entry", Blob))

prompts = Table(
    "prompts",
    metadata,
    key("id"),
    required("run"),
    required("agent"),
    required("question_digest"),
    required("receipt_id"),
    required("asked_at", Instant),
    optional("answer_digest"),
    optional("schema_digest"),
    partial_index("prompts_open", "run", where="answer_digest IS NULL"),
)

turns = Table(
    "turns",
    metadata,
    key("seq", Serial),
    required("session_key"),
    required("run"),
    required("items_digest"),
    UniqueConstraint("run", name="turns_by_run"),
    Index("turns_by_session", "session_key", "seq"),
)

sessions = Table("sessions", metadata, key("key"), optional("last"))

session_names = Table("session_names", metadata, key("key"), required("session_key"))

places = Table(
    "places",
    metadata,
    key("seq", Serial),
    required("session_key"),
    required("run"),
    required("workflow_id"),
    optional("ended", Flag),
    UniqueConstraint("run", name="places_by_run"),
    partial_index("places_in_line", "session_key", "seq", where="ended IS NULL"),
)

streams = Table(
    "streams",
    metadata,
    key("run"),
    required("length", Integer),
    optional("ended_at", Instant),
    partial_index("streams_ended", "ended_at", where="ended_at IS NOT NULL"),
)

events = Table(
    "events",
    metadata,
    key("run"),
    key("number", Integer),
    required("time", Instant),
    required("happening", Model(Happening)),
    optional("content_digest"),
    optional("call"),
    optional("attempt"),
    partial_index("events_by_call", "run", "call", "number", where="call IS NOT NULL"),
)

calls = Table(
    "calls",
    metadata,
    key("id"),
    required("agent"),
    required("tool"),
    optional("run"),
    optional("session"),
    required("state", Choice(CallState)),
    required("on_retry"),
    required("attempt"),
    required("attempts", Integer),
    optional("capability_id"),
    required("arguments_digest"),
    required("receipt_id"),
    required("started_at", Instant),
    optional("result_status"),
    optional("result_digest"),
    optional("deadline", Instant),
    optional("seen_at", Instant),
    optional("step"),
    optional("inherited_key"),
    optional("key_open_in"),
    Index("calls_by_state", "state", "tool", "deadline"),
    partial_index("calls_with_open_key", "key_open_in", where="key_open_in IS NOT NULL"),
)

cases = Table(
    "cases",
    metadata,
    key("agent"),
    key("acting_for"),
    required("standing", Choice(Standing)),
    required("changed_at", Instant),
    optional("evicted_by"),
    Index("cases_by_change", "agent", "changed_at"),
)

offences = Table(
    "offences",
    metadata,
    key("seq", Serial),
    required("agent"),
    required("acting_for"),
    required("rule_name"),
    required("at", Instant),
    required("receipt_id"),
    Index("offences_by_agent", "agent", "acting_for", "rule_name", "at"),
)

chains = Table(
    "chains",
    metadata,
    key("id"),
    required("agent"),
    required("acting_for"),
    required("rule_name"),
    required("rule", Model(EnforcementRule)),
    required("stage", Choice(Stage)),
    required("stage_at", Instant),
    required("receipt_id"),
    optional("advice"),
    optional("quarantined_at", Instant),
    optional("relapsed_at", Instant),
    optional("countersigned_at", Instant),
    optional("countersign_receipt_id"),
    optional("closed_at", Instant),
    optional("due_at", Instant),
    partial_index("chains_open", "acting_for", "agent", "rule_name", where="closed_at IS NULL", unique=True),
    partial_index("chains_due", "due_at", where="due_at IS NOT NULL"),
)

wakeups = Table(
    "wakeups",
    metadata,
    key("seq", Serial),
    required("kind"),
    required("target"),
    optional("agent"),
    sqlite_autoincrement=True,
)
