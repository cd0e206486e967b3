"""A slow pattern holds up nothing but its own request, and that only for a bounded time."""

import asyncio
import json
import random
import re
import threading
from typing import Annotated

import pytest
from cedarpy import is_authorized
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import pinfold
from pinfold.app import argument_patterns
from pinfold.model import json_schemas, matcher_process
from pinfold.model.patterns import steps_per_character
from pinfold.model.tags import TagSource
from pinfold.rules import reading
from pinfold.rules.cedar import likes
from pinfold.rules.constitution import Policy, tool_question
from tests.facts.support import REFUND, Desk
from tests.gate.rig import PERMIT, forbid, on_sqlite, reason
from tests.remote.support import Host
from tests.rules.test_cedar_judging import SITUATION
from tests.tags.support import govern, has

SLOW = r"(?i)user.{0,1000}pass.{0,1000}secret"
HARD_TEXT = "".join(random.Random(0).choices(["user", "pass", " "], k=300_000))
PAY = '== Yutha::Action::"tool:pay"'


@pytest.fixture
def rig(bare):
    return bare.populate()


@pytest.fixture
def held(monkeypatch):
    """Keeps each match in a child process waiting until the test lets it `go`."""
    ask, held = matcher_process._Child.ask, threading.Event()
    held.go = threading.Event()

    def ask_later(child, request):
        held.set()
        assert held.go.wait(30)
        return ask(child, request)

    monkeypatch.setattr(matcher_process._Child, "ask", ask_later)
    yield held
    held.go.set()


@pytest.mark.parametrize("slow", ["tag", "like"])
async def test_others_are_decided_while_a_pattern_is_matched(rig, held, slow):
    like = f'context.args.memo like "*{"user" * 50}!*"'
    govern(rig, forbid("r", has("leak")) + forbid("s", like, PAY) + PERMIT, json.dumps({"leak": {"matches": SLOW}}))
    alice, text = rig.swarm.agent("alice"), "." * 200_000 + "user" * 50 + "! pass secret"
    asking = asyncio.create_task(
        alice.send("bob", text) if slow == "tag" else alice.call(rig.tools["pay"], amount=1, memo=text)
    )
    assert await asyncio.to_thread(held.wait, 30)

    await rig.swarm.agent("bob").send("alice", "hello")
    await alice.send("bob", "hello")  # Not even the sender's own lock is held.

    assert not asking.done()
    held.go.set()
    with pytest.raises(pinfold.ConstitutionDenied) as denied:
        await asking
    assert denied.value.deny_reason == "forbid_rule_matched"
    assert len(rig.receipts("constitution.evaluate.deny")) == 1


@on_sqlite
def test_a_pattern_that_runs_out_of_time_leaves_its_tag_undecided_and_others_their_turn(rig, monkeypatch):
    monkeypatch.setattr(reading, "MATCHING_SECONDS", 0.4)
    tags = {"leak": {"matches": SLOW}, "login": {"matches": "user.{0,20}pass"}}
    govern(rig, forbid("r", has("leak")) + PERMIT, json.dumps(tags))

    verdict = rig.send(payload=HARD_TEXT)

    evidence = verdict.receipts[0].evidence
    assert reason(verdict) == "forbid_rule_matched"
    assert (evidence["undecided_tags"], evidence["derived_tags"]) == (["leak"], ["login"])


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        (r"\b\w{3}\d{2}\b", "été٤٢", True),
        (r"\b\w{3}\d{2}\b", "étés42", False),
        (r"(?i)[\p{Greek}&&\pL]{2}$", "\ud800 ΩΩ", True),
        (r"secret", r"s\u0065cret", None),
    ],
)
def test_a_pattern_means_the_same_in_the_child_process(monkeypatch, pattern, text, found):
    here = reading.Reading(text).meets(TagSource(matches=pattern))
    monkeypatch.setattr(reading, "QUICK_STEPS", 0)
    assert reading.Reading(text).meets(TagSource(matches=pattern)) is here is found


@pytest.mark.parametrize("pattern", [r"(a{50}){40}", r"a{50}{40}", "(?x)(a{ 1, 50 }) # twice\n {40}", r".{2000,}"])
def test_nested_repeats_count_as_written_out(pattern):
    assert steps_per_character(pattern) >= 2000


def test_a_child_that_was_lost_is_replaced():
    assert matcher_process.in_process(len, "abc", seconds=5)[0] == 3
    for child in matcher_process._pool.idle:
        child.process.kill()
        child.process.wait()
    assert matcher_process.in_process(len, "abcd", seconds=5)[0] == 4


MEMO = json.dumps({"type": "object", "properties": {"memo": {"type": "string"}}})
MEMO_OR_NOTHING = '(if context.args has memo then context.args.memo else "")'


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["a", "b", "é", "*", r"\*"]), max_size=5).map("".join),
    st.none() | st.text("abé*", max_size=6),
    st.sampled_from(["context.args.memo", MEMO_OR_NOTHING]),
)
def test_like_is_answered_as_cedar_would(pattern, memo, base):
    text = forbid("r", f'{base} like "{pattern}"', PAY) + PERMIT
    arguments = {} if memo is None else {"memo": memo}
    question = tool_question(SITUATION, "pay", MEMO, arguments)
    asked = {name: getattr(question, name) for name in ("principal", "action", "resource")}
    cedar = is_authorized({**asked, "context": {"args": arguments}}, text, [])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(likes, "_QUICK_STEPS", 0)
        denial = Policy(text).judge(question)

    expected = "evaluation_error" if cedar.diagnostics.errors else None if cedar.allowed else "forbid_rule_matched"
    assert (denial and denial.deny_reason) == expected


def test_likes_that_run_out_of_time_refuse_the_call(monkeypatch):
    monkeypatch.setattr(likes, "MATCHING_SECONDS", 0.01)
    text = "".join(forbid(f"r{n}", f'{MEMO_OR_NOTHING} like "*user{n}*"', PAY) for n in range(300)) + PERMIT
    denial = Policy(text).judge(tool_question(SITUATION, "pay", MEMO, {"memo": HARD_TEXT}))
    assert denial.deny_reason == "evaluation_error"


BACKTRACKS, NEARLY = r"^(\w+\s?)*$", "a" * 60 + "!"


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        ({"properties": {"name": {"pattern": BACKTRACKS}}}, {"name": NEARLY}),
        ({"patternProperties": {BACKTRACKS: {}}, "additionalProperties": False}, {NEARLY: 1}),
    ],
)
def test_a_json_schema_that_backtracks_refuses_the_arguments(monkeypatch, schema, arguments):
    monkeypatch.setattr(json_schemas, "LEAST_SECONDS", 0.2)
    assert "too long" in json_schemas.schema_fault(schema, arguments)


def test_a_json_schema_keeps_pythons_patterns():
    schema = {"properties": {"name": {"pattern": r"^(?!admin)(\w)\1"}}}
    faults = [json_schemas.schema_fault(schema, {"name": name}) for name in ("aaron", "admin")]
    assert faults[0] is None
    assert faults[1].startswith("$.name: 'admin' does not match")


class Line(BaseModel):
    name: Annotated[str, Field(pattern=re.compile(BACKTRACKS), alias="Name")]
    parts: list["Line"] = []


class Order(BaseModel):
    lines: dict[str, Line | None] = {}
    note: Annotated[str, Field(pattern=SLOW)] | None = None
    free: str = ""


def test_a_models_patterns_are_timed_on_their_own_fields_only(monkeypatch):
    monkeypatch.setattr(argument_patterns, "MATCHING_SECONDS", 0.2)
    argument_patterns.check_pattern_time(Order, {"lines": {NEARLY: {"Name": "ann"}}, "free": HARD_TEXT})
    for slow in ({"note": HARD_TEXT}, {"lines": {"a": {"Name": "ann", "parts": [{"Name": NEARLY}]}}}):
        with pytest.raises(ValueError, match="too long"):
            argument_patterns.check_pattern_time(Order, json.dumps(slow))


def _plain_tool():
    def greet(name: Annotated[str, Field(pattern=re.compile(BACKTRACKS))]) -> str:
        return name

    return greet


def _graph_tool():
    from langchain_core.tools import tool

    return tool(_plain_tool(), description="Greets.")


def _schema_tool():
    from agents import FunctionTool

    async def greet(context, arguments):
        return json.loads(arguments)["name"]

    schema = {"type": "object", "properties": {"name": {"type": "string", "pattern": BACKTRACKS}}}
    return FunctionTool("greet", "Greets.", schema, greet)


@on_sqlite
@pytest.mark.parametrize("make", [_plain_tool, _graph_tool, _schema_tool])
async def test_the_loop_goes_on_while_a_tools_arguments_are_matched(rig, held, monkeypatch, make):
    monkeypatch.setattr(argument_patterns, "MATCHING_SECONDS", 0.2)
    monkeypatch.setattr(json_schemas, "LEAST_SECONDS", 0.2)
    app, alice = rig.app(), rig.swarm.agent("alice")
    app.tool(greet := make())
    rig.swarm.apply(app)
    calling = asyncio.create_task(alice.call(greet, name=NEARLY))
    assert await asyncio.to_thread(held.wait, 30)

    held.go.set()  # On the loop, so it has not stopped.

    with pytest.raises(pinfold.Denied, match="take too long"):
        await calling
    assert await alice.call(greet, name="ann lee") == "ann lee"


@on_sqlite
async def test_a_long_fact_is_asked_for_once_and_matched_once(bare):
    asked = []

    def notes(order: str) -> str:
        asked.append(order)
        return f"{len(asked)} {'.' * 200_000} {'stop' * 50}"

    desk = Desk(bare, notes, policy=forbid("r", f'context.facts.notes like "*{"stop" * 50}"', REFUND) + PERMIT)
    assert await desk.call(order="A1") == "forbid_rule_matched"
    assert asked == ["A1"]


async def test_the_gateway_serves_others_while_a_pattern_is_matched(tmp_path, held):
    (tmp_path / "engine.yaml").write_text(json.dumps({"tags": {"login": {"matches": SLOW}}}))
    with Host(tmp_path / "host") as host, await pinfold.join(host.url, host.swarm.invite("vendor")) as vendor:
        host.swarm.activate(host.folder / "policy.cedar", tmp_path / "engine.yaml")
        host.allow("vendor")
        sending = asyncio.create_task(vendor.send("buyer", "." * 5000 + "user pass secret"))
        assert await asyncio.to_thread(held.wait, 30)

        await vendor.send("buyer", "hello")
        held.go.set()
        await sending

        assert [message.tags for message in host.swarm.inbox("buyer")] == [(), ("login",)]
