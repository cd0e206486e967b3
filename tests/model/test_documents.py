"""The signed formats. They are frozen once released, so the pinned values here must never change."""

import base64
import hashlib
import json
import pickle
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl.signing import VerifyKey

from pinfold.audit.bundle import Seal
from pinfold.model import (
    approvals,
    budgets,
    calls,
    capability,
    constitution,
    envelope,
    erasure,
    identity,
    invitations,
    logins,
    relay,
    rotation,
    runs,
    tags,
    wire,
)
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.documents import Author, Document
from pinfold.model.errors import Invalid
from pinfold.model.keys import PrivateKey, key_id
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.verdict import Denial, DenyReason, deny

# The first test key of RFC 8032.
SEED = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"
KEY = PrivateKey.from_secret(base64.b64encode(bytes.fromhex(SEED)).decode())
ALICE = Author("swarm", "agent:alice", KEY)
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)

texts = st.text(st.characters(codec="utf-8") | st.sampled_from('"\\\0\b\x1f\x7f\u2028\ufeff😀'), max_size=12)
names = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8).filter(str.isprintable)
name_sets = st.lists(names, max_size=3)
digests = st.binary(min_size=32, max_size=32).map(bytes.hex)
zones = st.integers(-720, 720).map(lambda minutes: timezone(timedelta(minutes=minutes)))
times = st.datetimes(datetime(1971, 1, 1), datetime(8999, 1, 1), timezones=zones)
durations = st.timedeltas(timedelta(microseconds=1), timedelta(days=36_500))
counts = st.integers(1, 10**9)
flags = st.booleans()


def fields(required, **optional):
    return st.fixed_dictionaries(required, optional=optional)


def request(required, **optional):
    return fields({"request_id": digests, "time": times, **required}, run=names, **optional)


bounds = st.dictionaries(names, st.decimals(-(10**30), 10**30, places=4) | st.floats(-1e9, 1e9).map(round), max_size=2)
scopes = fields({"actions": name_sets}, recipients=name_sets, tools=name_sets, bounds=bounds)
caveats = fields(
    {},
    only_if_tagged=name_sets,
    never_if_tagged=name_sets,
    rate=fields({"count": counts, "per": durations}),
    hours=st.sampled_from(["9:00-17:00", "22:30-24:00 Asia/Tokyo"]),
    min_constitution_version=counts,
    max_constitution_version=counts,
)
passports = request({"name": names, "agent_id": names, "public_key": names, "framework": names}, expires_at=times)
tools = fields({"name": names, "parameters": texts}, idempotent=flags, timeout=durations, tags=name_sets)
facts = st.lists(fields({"name": names, "returns": texts}, arguments=name_sets), max_size=2)
manifests = fields(
    {"app": names, "agents": name_sets, "listeners": name_sets, "tools": st.lists(tools, max_size=2)}, facts=facts
)
signed_passports = passports.map(lambda given: ALICE.sign(identity.Passport, **given))
evidence = st.dictionaries(st.sampled_from(["rule", "rule_ids", "to"]), names | name_sets | counts | flags)
successions = fields({"time": times, "public_key": names, "successor": names, "acceptance": names})
files = {"policy": texts, "policy_file": names, "engine": texts, "engine_file": names}
relayed = {"recipient": names.map(envelope.Recipient.for_agent), "payload_digest": digests, "host": names}
DOCUMENTS = {
    identity.Passport: passports,
    identity.Admission: request(
        {"agent": names, "tier": st.sampled_from(identity.Tier), "roles": name_sets, "require_capability": flags},
        passport=signed_passports,
        replaces=digests,
    ),
    identity.Revocation: request({"agent": names}, reason=names),
    identity.Release: request({"agent": names}, rule=names),
    identity.Countersignature: request({"agent": names, "chain": names}),
    envelope.Envelope: request(
        {"recipient": names.map(envelope.Recipient.for_role) | st.just({"kind": "swarm"}), "payload_digest": digests},
        performative=st.sampled_from(envelope.Performative),
        purpose=st.sampled_from(envelope.Purpose),
        payload_schema_id=names,
        tags=name_sets,
        in_reply_to=digests,
        expires_at=times,
        capability=names,
        automatic=flags,
    ),
    capability.Capability: request(
        {"subject": names, "scope": scopes, "caveats": caveats},
        delegable=flags,
        not_before=times,
        expires_at=times,
        parent=digests,
        name=names,
    ),
    capability.CapabilityRevocation: request({"capability": digests}, reason=names, superseded=flags),
    capability.CapabilityCheck: request({"capability": names, "action": names}, tags=name_sets, recipients=name_sets),
    constitution.Constitution: request({**files, "cedar_schema": texts}),
    constitution.Deployment: request({"manifest": manifests}),
    calls.ToolCall: request(
        {"tool": names, "parameters_digest": digests, "arguments_digest": digests},
        malformed=flags,
        facts_digest=digests,
    ),
    calls.ToolResult: request({"call": digests, "status": st.just("failed"), "result_digest": digests}),
    calls.ToolOffer: request({"tool": names, "parameters_digest": digests, "arguments_digest": digests}),
    calls.HostedUse: request({"offer": digests, "status": st.just("returned"), "result_digest": digests}),
    calls.Resolution: request({"call": digests, "happened": flags}),
    runs.RunStart: request({"app": names, "origin_digest": digests}, envelope=digests),
    runs.RunRetry: request({"retried": names}, resets=names, recorded=st.just("use")),
    runs.HoldEnd: request({"held": names, "agent": names, "resumed": flags}, envelope=digests),
    runs.RunFinish: request({"status": st.sampled_from(runs.RunStatus), "result_digest": digests}),
    runs.GuardrailTrip: request({"guardrail": names, "stage": names}),
    runs.InputRequest: request({"payload_digest": digests}),
    runs.InputAnswer: request({"prompt": digests, "payload_digest": digests}),
    tags.Attestation: request({"tag": names, "payload_digest": digests}),
    budgets.ModelUse: request({"tokens": counts}),
    approvals.Enrolment: request({"person": names, "roles": st.lists(names, min_size=1, max_size=2)}, public_key=names),
    approvals.PersonRevocation: request({"person": names}),
    approvals.ApprovalAnswer: request(
        {"approval": digests, "verdict": st.just("reject"), "proposal_digest": digests}, reason_digest=digests
    ),
    invitations.Invitation: request(
        {"agent": names, "public_key": names, "expires_at": times, "tier": st.just("minimal"), "roles": name_sets},
        replaces=digests,
    ),
    rotation.Succession: successions,
    rotation.KeyRotation: request(
        {"succession": successions.map(lambda given: ALICE.sign(rotation.Succession, **given))}
    ),
    erasure.ErasureOrder: request({"before": times}) | request({"receipt": digests}),
    relay.Forward: request(relayed, host_capability=names, host_automatic=flags),
    relay.Arrival: request({**relayed, "envelope": digests}, sender=names),
    wire.HttpRequest: fields({"time": times, "method": names, "target": names, "body_digest": digests}),
    constitution.Shadow: request({}, files=fields(files), ends=digests),
    logins.Login: fields(
        {"time": times, "person": names, "operator": flags, "link_digest": digests, "link_expires_at": times}
    ),
    Seal: fields({"time": times, "records": counts, "digest": digests}),
    Receipt: fields(
        {"time": times, "kind": st.sampled_from(ReceiptKind), "evidence": evidence},
        agent=names,
        causes=st.lists(digests, max_size=2),
        request=signed_passports.map(Document.to_json),
    ),
}


def concrete(kind):
    below = {found for child in kind.__subclasses__() for found in concrete(child)}
    return below | {kind} if isinstance(kind.model_fields["type"].default, str) else below


def test_every_type_of_document_is_generated_here_and_has_its_own_name():
    assert set(DOCUMENTS) == concrete(Document)
    assert len({kind.model_fields["type"].default for kind in DOCUMENTS}) == len(DOCUMENTS)


@pytest.mark.parametrize("kind", DOCUMENTS)
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_an_outsider_can_verify_a_document_with_standard_libraries(kind, data):
    document = ALICE.sign(kind, **data.draw(DOCUMENTS[kind]))
    published = json.loads(json.dumps(document.to_json()))
    signature = base64.b64decode(published.pop("signature"))
    assert document.signed_bytes == rfc8785.dumps(published)
    assert document.id == hashlib.sha256(rfc8785.dumps(published)).hexdigest()
    VerifyKey(base64.b64decode(KEY.public_key)).verify(rfc8785.dumps(published), signature)
    for copy in (kind(**document.to_json()), kind.model_validate_json(document.model_dump_json())):
        assert (copy.id, copy.is_signed_by(KEY.public_key)) == (document.id, True)


HEADER = {"swarm": "swarm", "signer": "agent:alice", "key_id": key_id(KEY.public_key), "nonce": "n", "time": NOON}
PINNED = {
    "envelope": envelope.Envelope(
        **HEADER,
        request_id="1" * 64,
        recipient=envelope.Recipient.for_agent("bøb"),
        tags=["b", "a"],
        payload_digest="2" * 64,
    ),
    "capability": capability.Capability(
        **HEADER,
        request_id="1" * 64,
        subject="alice",
        scope=capability.Scope.for_action("tool.call", recipients=[], max={"amount": Decimal("100.00")}),
        caveats=capability.Caveats(rate="5/90s", hours="9:00-17:00 Europe/Paris"),
    ),
    "receipt": Receipt(**HEADER, kind="envelope.send", agent="alice", causes=["3" * 64], evidence={"to": "bøb"}),
}


def test_the_signed_bytes_are_pinned():
    assert PINNED["envelope"].signed_bytes.decode() == (
        '{"automatic":false,"format":1,"key_id":"c9fc2f15f22401655f9b2622a8a37651","nonce":"n",'
        f'"payload_digest":"{"2" * 64}","performative":"inform","purpose":"message",'
        f'"recipient":{{"kind":"agent","name":"bøb"}},"request_id":"{"1" * 64}","signer":"agent:alice",'
        '"swarm":"swarm","tags":["a","b"],"time":"2030-01-02T12:00:00.000000Z","type":"pinfold.envelope"}'
    )
    assert KEY.sign(PINNED["envelope"].signed_bytes) == (
        "aDH8JiAznIhRNy1HQ81gmPnSqkZi7rsosjw6ztDVj7/0KBX+sYmg7r/iqgGF4ZbMKwdNpzhLReIAtsmDS9IdBg=="
    )
    assert PINNED["capability"].id == "b803725e76d8bfec986ea75696a4fc71ef9829676f5aeef89c5e91aed9500fe6"
    assert PINNED["receipt"].id == "577650dea998e701331aa4b1e2991e843be0467235d434743b3fb565b307426e"


def test_digests_and_derived_ids_are_pinned():
    assert Content("json", b'{"a":1}', "salt").digest == hashlib.sha256(b'salt\njson\n{"a":1}').hexdigest()
    assert fingerprint("é", {"b": 1, "a": None}) == hashlib.sha256(rb'["\u00e9",{"a":null,"b":1}]').hexdigest()
    assert runs.run_id("x") == hashlib.sha256(b'["run","x"]').hexdigest()[:32]


def test_changing_any_field_breaks_the_signature_and_the_id():
    signed = ALICE.sign(Receipt, time=NOON, kind="tool.call", agent="a", evidence={"tool": "pay"})
    changes = {
        **dict.fromkeys(["swarm", "signer", "key_id", "nonce", "run", "end_user"], "other"),
        "time": NOON + timedelta(microseconds=1),
        "kind": ReceiptKind.TOOL_RESULT,
        "agent": None,
        "causes": ("0",),
        "evidence": {"tool": "look"},
        "request": {},
    }
    assert set(changes) == set(Receipt.model_fields) - {"type", "format", "signature"}
    assert signed.is_signed_by(KEY.public_key)
    for field, value in changes.items():
        tampered = signed.model_copy(update={field: value})
        assert (tampered.is_signed_by(KEY.public_key), tampered.id == signed.id) == (False, False), field
    for key in (PrivateKey.generate().public_key, "", "not a key"):
        assert not signed.is_signed_by(key)


def test_each_signing_has_its_own_id_and_each_content_its_own_salt():
    assert len({ALICE.sign(Receipt, time=NOON, kind="tool.call", evidence={}).id for _ in range(2)}) == 2
    assert Content.of("same", "it").digest != Content.of("same", "it").digest


@pytest.mark.parametrize(
    "fault",
    [
        {"format": 2},
        {"type": "pinfold.revocation"},
        {"extra": 1},
        {"time": datetime(2030, 1, 1)},
        {"time": datetime.max.replace(tzinfo=timezone(-timedelta(hours=1)))},
        {"time": datetime.min.replace(tzinfo=UTC)},
        {"request_id": "1" * 64 + "\n"},
    ],
    ids=str,
)
def test_a_document_outside_the_format_is_refused(fault):
    with pytest.raises(Invalid, match=next(iter(fault))):
        ALICE.sign(identity.Release, **{"request_id": "1" * 64, "time": NOON, "agent": "a", **fault})


def test_a_private_key_does_not_show_itself():
    assert KEY.secret() not in repr([KEY, vars(KEY), vars(ALICE)])


@pytest.mark.parametrize(
    ("why", "kind"), [("subject_evicted", "CapabilityDenied"), ("no_permit", "ConstitutionDenied")]
)
def test_a_denial_keeps_its_kind_across_processes(why, kind):
    denial = deny(DenyReason(why), "No.")
    error = pickle.loads(pickle.dumps(denial.error()))
    assert (type(error).__name__, Denial.of(error)) == (kind, denial)
