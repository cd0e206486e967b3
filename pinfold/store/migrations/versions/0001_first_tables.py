"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def partial_index(name: str, table: str, columns: list[str], where: str, unique: bool = False) -> None:
    op.create_index(name, table, columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    op.create_table(
        "agents",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("agent_id", sa.Text, nullable=False),
        sa.Column("passport_id", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("framework", sa.Text, nullable=False),
        sa.Column("tier", sa.Text, nullable=False),
        sa.Column("roles", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("require_capability", sa.Boolean, nullable=False),
        sa.Column("self_registered", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("quarantines", sa.Integer, nullable=False),
        sa.Column("cases", sa.Integer, nullable=False),
        sa.Column("reputation_percent", sa.Integer, nullable=False),
        sa.Column("mandates", sa.Text, nullable=False),
        sa.Column("app", sa.Text),
        sa.Column("listens", sa.Boolean, nullable=False),
        sa.Column("outside", sa.Boolean),
    )
    op.create_table(
        "announcements",
        sa.Column("webhook", sa.Text, primary_key=True),
        sa.Column("receipt_id", sa.Text, primary_key=True),
        sa.Column("receipt", sa.Text, nullable=False),
        sa.Column("made_at", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
    )
    op.create_index("announcements_due", "announcements", ["webhook", "due_at"])
    op.create_table(
        "answers",
        sa.Column("signer", sa.Text, primary_key=True),
        sa.Column("request_id", sa.Text, primary_key=True),
        sa.Column("intent", sa.Text),
        sa.Column("verdict", sa.Text, nullable=False),
    )
    op.create_table(
        "approvals",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("signer", sa.Text, nullable=False),
        sa.Column("request_id", sa.Text, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("proposal_digest", sa.Text, nullable=False),
        sa.Column("needs", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("asked_at", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("reason_digest", sa.Text),
        sa.Column("closed_at", sa.BigInteger),
    )
    op.create_index("approvals_by_state", "approvals", ["state", "expires_at"])
    partial_index("approvals_open", "approvals", ["signer", "request_id"], "closed_at IS NULL", unique=True)
    op.create_table(
        "apps",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("manifest", sa.Text, nullable=False),
    )
    op.create_table(
        "calls",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("session", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("on_retry", sa.Text, nullable=False),
        sa.Column("attempt", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("capability_id", sa.Text),
        sa.Column("arguments_digest", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("result_status", sa.Text),
        sa.Column("result_digest", sa.Text),
    )
    op.create_index("calls_by_state", "calls", ["state", "tool"])
    op.create_table(
        "capabilities",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("ended", sa.Text),
        sa.UniqueConstraint("id", name="capabilities_by_id"),
    )
    partial_index("capabilities_by_name", "capabilities", ["subject", "name"], "name IS NOT NULL")
    op.create_index("capabilities_by_subject", "capabilities", ["subject", "ended"])
    op.create_table(
        "cases",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("acting_for", sa.Text, primary_key=True),
        sa.Column("standing", sa.Text, nullable=False),
        sa.Column("changed_at", sa.BigInteger, nullable=False),
        sa.Column("evicted_by", sa.Text),
    )
    op.create_index("cases_by_change", "cases", ["agent", "changed_at"])
    op.create_table(
        "chains",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("acting_for", sa.Text, nullable=False),
        sa.Column("rule_name", sa.Text, nullable=False),
        sa.Column("rule", sa.Text, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("stage_at", sa.BigInteger, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("advice", sa.Text),
        sa.Column("quarantined_at", sa.BigInteger),
        sa.Column("relapsed_at", sa.BigInteger),
        sa.Column("countersigned_at", sa.BigInteger),
        sa.Column("countersign_receipt_id", sa.Text),
        sa.Column("closed_at", sa.BigInteger),
        sa.Column("due_at", sa.BigInteger),
    )
    partial_index("chains_due", "chains", ["due_at"], "due_at IS NOT NULL")
    partial_index("chains_open", "chains", ["acting_for", "agent", "rule_name"], "closed_at IS NULL", unique=True)
    op.create_table(
        "charges",
        sa.Column("meter", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("at", sa.BigInteger, primary_key=True),
        sa.Column("total_before", sa.Text, nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("size", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("note", sa.Text, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "consents",
        sa.Column("approval", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
    )
    op.create_table(
        "constitutions",
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
    )
    op.create_table(
        "contents",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("encoding", sa.Text, nullable=False),
        sa.Column("salt", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("stored_at", sa.BigInteger, nullable=False),
    )
    partial_index("contents_by_owner", "contents", ["owner"], "owner IS NOT NULL")
    op.create_table(
        "counters",
        sa.Column("meter", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("total", sa.Text, nullable=False),
        sa.Column("charged_at", sa.BigInteger, nullable=False),
    )
    op.create_index("counters_by_time", "counters", ["meter", "charged_at"])
    op.create_table(
        "deliveries",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("envelope_id", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("heading", sa.Text, nullable=False),
        sa.Column("payload_digest", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("depth", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.BigInteger),
        sa.Column("sender_run", sa.Text),
        sa.Column("end_user", sa.Text),
        sa.Column("answers", sa.Text),
        sa.Column("waiting_for_app", sa.Text),
        sa.Column("run", sa.Text),
        sa.UniqueConstraint("envelope_id", "agent", name="deliveries_by_envelope"),
    )
    op.create_index("deliveries_by_agent", "deliveries", ["agent", "seq"])
    partial_index("deliveries_by_question", "deliveries", ["answers"], "answers IS NOT NULL")
    partial_index("deliveries_waiting", "deliveries", ["agent", "end_user"], "waiting_for_app IS NOT NULL")
    op.create_table(
        "events",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("happening", sa.Text, nullable=False),
        sa.Column("content_digest", sa.Text),
        sa.Column("call", sa.Text),
        sa.Column("attempt", sa.Text),
    )
    partial_index("events_by_call", "events", ["run", "call", "number"], "call IS NOT NULL")
    op.create_table(
        "forward_debts",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("envelope_id", sa.Text, primary_key=True),
    )
    op.create_table(
        "forwards",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("heading", sa.Text, nullable=False),
        sa.Column("payload_digest", sa.Text, nullable=False),
        sa.Column("cannot_wait", sa.Boolean, nullable=False),
        sa.Column("labels", sa.Text, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("run", sa.Text),
        sa.Column("answers", sa.Text),
        sa.Column("made_at", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("approval", sa.Text),
        sa.Column("envelope_id", sa.Text),
    )
    partial_index("forwards_by_approval", "forwards", ["approval"], "approval IS NOT NULL")
    partial_index("forwards_by_envelope", "forwards", ["envelope_id"], "envelope_id IS NOT NULL")
    partial_index("forwards_by_question", "forwards", ["answers"], "answers IS NOT NULL")
    partial_index("forwards_unsent", "forwards", ["agent", "state"], "envelope_id IS NULL")
    op.create_table(
        "horizons",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("time", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "invitations",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text),
        sa.Column("verdict", sa.Text),
    )
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("signer", sa.Text, nullable=False),
        sa.Column("public_key", sa.Text, nullable=False),
        sa.Column("added_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "label_askers",
        sa.Column("envelope_id", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
    )
    op.create_table(
        "label_readings",
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text),
    )
    op.create_table(
        "label_removals",
        sa.Column("call", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text),
    )
    op.create_table(
        "labels",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("stamp", sa.Text, nullable=False),
    )
    op.create_table(
        "large_requests",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "leaves",
        sa.Column("position", SERIAL, primary_key=True, autoincrement=False),
        sa.Column("receipt_seq", sa.BigInteger, nullable=False),
        sa.Column("id_start", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("kind_and_agent", sa.Text),
        sa.Column("hashes", sa.LargeBinary, nullable=False),
    )
    partial_index("leaves_by_agent", "leaves", ["agent", "position"], "agent IS NOT NULL")
    op.create_index("leaves_by_id", "leaves", ["id_start"])
    op.create_index("leaves_by_kind", "leaves", ["kind", "position"])
    op.create_index("leaves_by_receipt", "leaves", ["receipt_seq"], unique=True)
    op.create_table(
        "log_holes",
        sa.Column("lowest", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("highest", sa.BigInteger, nullable=False),
        sa.Column("writers", sa.Text, nullable=False),
    )
    op.create_table(
        "nonces",
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("nonce", sa.Text, primary_key=True),
        sa.Column("time", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "offences",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("acting_for", sa.Text, nullable=False),
        sa.Column("rule_name", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
    )
    op.create_index("offences_by_agent", "offences", ["agent", "acting_for", "rule_name", "at"])
    op.create_table(
        "people",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("roles", sa.Text, nullable=False),
        sa.Column("revoked", sa.Boolean, nullable=False),
        sa.Column("enrolled_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "places",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("session_key", sa.Text, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("workflow_id", sa.Text, nullable=False),
        sa.Column("ended", sa.Boolean),
        sa.UniqueConstraint("run", name="places_by_run"),
    )
    partial_index("places_in_line", "places", ["session_key", "seq"], "ended IS NULL")
    op.create_table(
        "prompts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("question_digest", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("asked_at", sa.BigInteger, nullable=False),
        sa.Column("answer_digest", sa.Text),
    )
    partial_index("prompts_open", "prompts", ["run"], "answer_digest IS NULL")
    op.create_table(
        "receipts",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sa.Column("run", sa.Text),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("end_user", sa.Text),
    )
    partial_index("receipts_by_end_user", "receipts", ["end_user", "seq"], "end_user IS NOT NULL")
    partial_index("receipts_by_run", "receipts", ["run", "seq"], "run IS NOT NULL")
    op.create_index("receipts_in_brief", "receipts", ["seq", "kind", "agent"])
    op.create_table(
        "roles",
        sa.Column("role", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
    )
    op.create_index("roles_by_agent", "roles", ["agent"])
    op.create_table(
        "run_agents",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("workflow_id", sa.Text, nullable=False),
        sa.Column("execution", sa.Text, nullable=False),
        sa.Column("session", sa.Text),
        sa.Column("on_behalf_of", sa.Text),
        sa.Column("end_user", sa.Text),
        sa.Column("intent", sa.Text),
        sa.Column("envelope_id", sa.Text),
        sa.Column("depth", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("finished_at", sa.BigInteger),
        sa.Column("result_digest", sa.Text),
    )
    partial_index("runs_by_end_user", "runs", ["end_user", "started_at"], "end_user IS NOT NULL")
    op.create_index("runs_by_start", "runs", ["started_at"])
    op.create_index("runs_by_workflow", "runs", ["workflow_id"])
    partial_index("runs_open", "runs", ["end_user", "id"], "finished_at IS NULL")
    op.create_table(
        "session_names",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("session_key", sa.Text, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("last", sa.Text),
    )
    op.create_table(
        "steps",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("entry", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "streams",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("length", sa.Integer, nullable=False),
        sa.Column("ended_at", sa.BigInteger),
    )
    partial_index("streams_ended", "streams", ["ended_at"], "ended_at IS NOT NULL")
    op.create_table(
        "successions",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("signer", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    op.create_table(
        "swarm",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("admission", sa.Text, nullable=False),
        sa.Column("constitution_version", sa.Integer, nullable=False),
        sa.Column("constitution_id", sa.Text),
        sa.Column("created_at", sa.BigInteger, nullable=False),
        sa.Column("pseudonym_key", sa.Text, nullable=False),
        sa.Column("sole", sa.Integer, nullable=False, server_default="1"),
        sa.Column("labelled", sa.Boolean),
        sa.Column("log_key_id", sa.Text),
        sa.Column("operator_key_id", sa.Text),
        sa.Column("upgraded_to", sa.Text),
        sa.UniqueConstraint("sole", name="one_swarm"),
    )
    op.create_table(
        "tools",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("app", sa.Text, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_table(
        "turns",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("session_key", sa.Text, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("items_digest", sa.Text, nullable=False),
        sa.UniqueConstraint("run", name="turns_by_run"),
    )
    op.create_index("turns_by_session", "turns", ["session_key", "seq"])
    op.create_table(
        "unread",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("envelope_id", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger),
        sa.UniqueConstraint("agent", "envelope_id", name="unread_by_envelope"),
        sqlite_autoincrement=True,
    )
    op.create_index("unread_by_agent", "unread", ["agent", "seq"])
    op.create_table(
        "uses",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("capability_id", sa.Text, nullable=False),
        sa.Column("at", sa.BigInteger, nullable=False),
    )
    op.create_index("uses_by_capability", "uses", ["capability_id", "at"])
    op.create_table(
        "wakeups",
        sa.Column("seq", SERIAL, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("agent", sa.Text),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "witnesses",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("verifier_key", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("forked", sa.Boolean, nullable=False),
    )
    op.create_table(
        "attestations",
        sa.Column("lookup", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, primary_key=True),
        sa.Column("acting_for", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, nullable=False),
        sa.Column("payload_digest", sa.Text, sa.ForeignKey("contents.digest", ondelete="CASCADE"), nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
    )
    op.create_index("attestations_by_content", "attestations", ["payload_digest"])
    op.create_table(
        "disagreements",
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("finding", sa.Text, nullable=False),
    )
    op.create_table(
        "logins",
        sa.Column("link_digest", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("browser_digest", sa.Text),
    )
    op.create_table(
        "shadow",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("files", sa.Text, nullable=False),
        sa.Column("receipt_id", sa.Text, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("judged_to", sa.BigInteger, nullable=False),
        sa.Column("findings", sa.Text, nullable=False),
    )
    op.create_table(
        "tallies",
        sa.Column("series", sa.Text, primary_key=True),
        sa.Column("bucket", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("last", sa.BigInteger, nullable=False),
    )
    partial_index("leaves_by_both", "leaves", ["kind_and_agent", "position"], "kind_and_agent IS NOT NULL")
