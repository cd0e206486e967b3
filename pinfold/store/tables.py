"""Each table as its record, and the prepared queries that go beyond equality."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Generic

from sqlalchemy import ColumnElement, Integer, Select, Text, bindparam, delete, func, insert, or_, select, union_all

from pinfold.model.calls import CallState
from pinfold.model.chain import Chain
from pinfold.model.content import Content
from pinfold.model.end_users import ANYONE, NOBODY
from pinfold.model.envelope import Message
from pinfold.model.erasure import Erased
from pinfold.store import records, schema
from pinfold.store.statements import Executor, Query, R, Rows, Statement

swarm = Rows(schema.swarm, records.SwarmRow, insert_once=True, hot=True)
keys = Rows(schema.keys, records.KeyRow)
agents = Rows(schema.agents, records.AgentRow, hot=True)
roles = Rows(schema.roles, records.RoleRow)
apps = Rows(schema.apps, records.AppRow)
tools = Rows(schema.tools, records.ToolRow, hot=True)
constitutions = Rows(schema.constitutions, records.ConstitutionRow)
capabilities = Rows(schema.capabilities, records.CapabilityRow, hot=True)
uses = Rows(schema.uses, records.UseRow)
answers = Rows(schema.answers, records.AnswerRow)
contents = Rows(schema.contents, records.ContentRow, insert_once=True)
receipts = Rows(schema.receipts, records.ReceiptRow)
deliveries = Rows(schema.deliveries, records.DeliveryRow)
runs = Rows(schema.runs, records.RunRow)
run_agents = Rows(schema.run_agents, records.RunAgentRow, insert_once=True)
steps = Rows(schema.steps, records.StepRow, insert_once=True)
prompts = Rows(schema.prompts, records.PromptRow)
turns = Rows(schema.turns, records.TurnRow)
sessions = Rows(schema.sessions, records.SessionRow, insert_once=True)
session_names = Rows(schema.session_names, records.SessionNameRow, insert_once=True)
places = Rows(schema.places, records.PlaceRow, insert_once=True)
streams = Rows(schema.streams, records.StreamRow)
events = Rows(schema.events, records.EventRow)
calls = Rows(schema.calls, records.CallRow)
cases = Rows(schema.cases, records.CaseRow)
offences = Rows(schema.offences, records.OffenceRow)
chains = Rows(schema.chains, Chain)
wakeups = Rows(schema.wakeups, records.WakeupRow)

_limit = bindparam("limit", type_=Integer)


class ActingFor(Generic[R]):
    """A query over a table with an `end_user`. Each way to narrow it is a statement, so that each has an index."""

    def __init__(self, rows: Rows[R], clause: Select[Any]) -> None:
        self._for_one = rows.query(clause.where(rows.c.end_user == bindparam("end_user")))
        self._otherwise = {ANYONE: rows.query(clause), NOBODY: rows.query(clause.where(rows.c.end_user.is_(None)))}

    def all(self, tx: Executor, acting_for: str = ANYONE, **parameters: Any) -> list[R]:
        return self._otherwise.get(acting_for, self._for_one).all(tx, end_user=acting_for, **parameters)


# Takes the document as the JSON text that was signed, rather than as a model to write out again.
append_receipt = Statement(
    insert(receipts.table)
    .values({name: bindparam(name) for name in ("id", "kind", "agent", "run", "time", "end_user")})
    .values(document=bindparam("document", type_=Text))
    .inline()
)

locked_swarm = swarm.query(swarm.select().with_for_update())
locked_agent = agents.query(agents.select(agents.c.name == bindparam("name")).with_for_update())
agents_with_role = agents.query(
    agents.select(roles.c.agent == agents.c.name, roles.c.role == bindparam("role")).order_by(agents.c.name)
)

_held = capabilities.select(capabilities.c.subject == bindparam("subject"))
live_capabilities = capabilities.query(_held.where(capabilities.c.ended.is_(None)).order_by(capabilities.c.seq))
latest_capability_named = capabilities.query(
    _held.where(capabilities.c.name == bindparam("name")).order_by(capabilities.c.seq.desc()).limit(1)
)

_of_capability = uses.c.capability_id == bindparam("capability_id")
count_uses = Query(int, select(func.count()).where(_of_capability, uses.c.at > bindparam("since")))
forget_uses = Statement(delete(uses.table).where(_of_capability, uses.c.at <= bindparam("since")))

_of_offender = [offences.c[name] == bindparam(name) for name in ("agent", "acting_for", "rule_name")]
forget_offences = Statement(delete(offences.table).where(*_of_offender, offences.c.at < bindparam("since")))
count_offences = Query(int, select(func.count()).where(*_of_offender))

_open_chains = chains.select(chains.c.closed_at.is_(None)).order_by(chains.c.agent, chains.c.rule_name)
open_chains = chains.query(_open_chains)
open_chains_for = chains.query(
    _open_chains.where(chains.c.agent == bindparam("agent"), chains.c.acting_for == bindparam("acting_for"))
)
open_chains_for_anyone = chains.query(_open_chains.where(chains.c.acting_for == ANYONE))
late_chains = chains.query(chains.select(chains.c.due_at <= bindparam("now")))
latest_cases = cases.query(
    cases.select(cases.c.agent == bindparam("agent")).order_by(cases.c.changed_at.desc()).limit(_limit)
)

_open_runs = runs.select(runs.c.finished_at.is_(None))
open_runs = runs.query(_open_runs)
_open_runs_of = _open_runs.where(run_agents.c.run == runs.c.id, run_agents.c.agent == bindparam("agent"))
open_runs_of = ActingFor(runs, _open_runs_of)
_latest_runs = runs.select().order_by(runs.c.started_at.desc()).limit(_limit)
latest_runs = ActingFor(runs, _latest_runs)
latest_runs_as = ActingFor(runs, _latest_runs.where(runs.c.status == bindparam("status")))

steps_between = steps.query(
    steps.select(steps.c.run == bindparam("run"), steps.c.id >= bindparam("first"), steps.c.id <= bindparam("last"))
)

_open_prompts = prompts.select(
    prompts.c.answer_digest.is_(None), prompts.c.run == runs.c.id, runs.c.finished_at.is_(None)
).order_by(prompts.c.asked_at, prompts.c.id)
open_prompts = prompts.query(_open_prompts)
open_prompts_of = prompts.query(_open_prompts.where(prompts.c.run == bindparam("run")))

locked_session = sessions.query(sessions.select(sessions.c.key == bindparam("key")).with_for_update())
_in_line = places.select(places.c.ended.is_(None))
first_in_line = places.query(
    _in_line.where(places.c.session_key == bindparam("session_key")).order_by(places.c.seq).limit(1)
)
last_in_line = places.query(
    places.select(places.c.session_key == bindparam("session_key")).order_by(places.c.seq.desc()).limit(1)
)
unstarted_places = places.query(_in_line.where(~runs.select(runs.c.id == places.c.run).exists()))

locked_stream = streams.query(streams.select(streams.c.run == bindparam("run")).with_for_update())
ended_streams = streams.query(streams.select(streams.c.ended_at < bindparam("before")).limit(_limit))
_of_run = events.c.run == bindparam("run")
events_after = events.query(
    events.select(_of_run, events.c.number > bindparam("after")).order_by(events.c.number).limit(_limit)
)
latest_attempt = Query(
    str,
    select(events.c.attempt)
    .where(_of_run, events.c.call == bindparam("call"))
    .order_by(events.c.number.desc())
    .limit(1),
)

_of_tool = calls.c.tool == bindparam("tool")
_in_run, _in_session = calls.c.run == bindparam("run"), calls.c.session == bindparam("session")
_overdue = calls.c.deadline < bindparam("now")


def _unsettled_calls(near: ColumnElement[bool], rival: ColumnElement[bool]) -> Query[records.CallRow]:
    """The calls of a tool that a new call may repeat. One statement, since every call asks and there are seldom any."""
    found = union_all(
        calls.select(calls.c.state == CallState.UNKNOWN, _of_tool, near),
        calls.select(calls.c.state == CallState.CLAIMED, _of_tool, near, calls.c.on_retry == "refuse", rival),
        calls.select(calls.c.key_open_in == bindparam("scope"), _of_tool),
    )
    return calls.query(select(found.subquery()))


unsettled_calls_in_session = _unsettled_calls(or_(_in_run, _in_session), or_(_overdue, ~_in_run))
# These two skip the calls that are running in time, by the index, however many there are.
unsettled_calls_in_run = _unsettled_calls(_in_run, _overdue)
unsettled_calls_outside_runs = _unsettled_calls(calls.c.run.is_(None) & (calls.c.agent == bindparam("agent")), _overdue)

_unexpired = or_(deliveries.c.expires_at.is_(None), deliveries.c.expires_at > bindparam("now"))
_waiting = deliveries.select(deliveries.c.waiting_for_app.is_not(None), _unexpired)
waiting_deliveries = deliveries.query(_waiting)
waiting_deliveries_of = ActingFor(deliveries, _waiting.where(deliveries.c.agent == bindparam("agent")))
latest_deliveries = deliveries.query(
    deliveries.select(deliveries.c.agent == bindparam("agent"), _unexpired)
    .order_by(deliveries.c.seq.desc())
    .limit(_limit)
)

# A statement is compiled once, so a list of keys is asked for in batches of one size.
_SLOTS = [f"key_{index}" for index in range(32)]
_keys = [bindparam(slot, type_=Text) for slot in _SLOTS]
streams_among = streams.query(streams.select(streams.c.run.in_(_keys)))
_among = contents.c.digest.in_(_keys)
_contents_among = contents.query(contents.select(_among))
_digests_among = Query(str, select(contents.c.digest).where(_among))

next_wakeups = wakeups.query(wakeups.select(wakeups.c.seq > bindparam("after")).order_by(wakeups.c.seq).limit(_limit))


def put_content(tx: Executor, content: Content, owner: str | None, now: datetime) -> str:
    digest = content.digest
    contents.insert(tx, records.ContentRow(digest, content.encoding, content.salt, content.body, owner, now))
    return digest


def find_content(tx: Executor, digest: str) -> Content | None:
    """None if it has been erased, as any content may be."""
    row = contents.find(tx, digest=digest)
    return Content(row.encoding, row.body, row.salt) if row else None


def get_content(tx: Executor, digest: str) -> Content:
    """For a reader that cannot go on without it. Raises `Erased`."""
    if content := find_content(tx, digest):
        return content
    raise Erased.of("the content that this needs")


def get_contents(tx: Executor, digests: Iterable[str]) -> dict[str, Content]:
    """Those that are stored."""
    rows = (row for batch in batches(digests) for row in _contents_among.all(tx, **batch))
    return {row.digest: Content(row.encoding, row.body, row.salt) for row in rows}


def stored_contents(tx: Executor, digests: Iterable[str]) -> set[str]:
    return {digest for batch in batches(digests) for digest in _digests_among.all(tx, **batch)}


def batches(keys: Iterable[str]) -> Iterator[dict[str, str]]:
    distinct = list(set(keys))
    for start in range(0, len(distinct), len(_SLOTS)):
        yield dict.fromkeys(_SLOTS, "") | dict(zip(_SLOTS, distinct[start : start + len(_SLOTS)], strict=False))


def message(tx: Executor, delivery: records.DeliveryRow) -> Message:
    return delivery.heading.model_copy(update={"payload": get_content(tx, delivery.payload_digest).value})


def starting_with(tx: Executor, rows: Rows[Any], prefix: str) -> list[Any]:
    """Up to two rows whose hexadecimal id starts with `prefix`: enough to tell whether it is unique."""
    clause = rows.select(rows.c.id >= prefix, rows.c.id <= prefix.ljust(64, "f")).limit(2)
    return rows.query(clause).all(tx)
