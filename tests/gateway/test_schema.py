"""Schemathesis makes requests from the OpenAPI document. They are signed, so that they get past the door."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import pinfold
from pinfold.model import wire
from pinfold.model.content import Content
from pinfold.model.documents import Author, fresh_id
from pinfold.remote.folders import Folder
from pinfold.web.gateway.routes import router
from tests.remote.support import Host

EXAMPLES = 15
# The other routes take a second signature, an invitation or a capability's id, which nobody can make up.
REACHED = (wire.ENVELOPES, wire.CHECKS, wire.ACKNOWLEDGEMENTS)
CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
NOT_GENERATED = {"swarm", "signer", "key_id", "nonce", "signature", "time", "run", "within", "request_id"}
NOT_GENERATED |= {"facts_digest", "payload_digest", "values_digest"}
USUAL = {
    wire.Sending: {"recipient": pinfold.Recipient.for_agent("buyer")},
    wire.Checking: {"capability": "mail", "action": "envelope.send"},
    wire.Revoking: {"capability": "0" * 64},
    wire.Narrowing: {"subject": "vendor", "scope": pinfold.Scope.for_action("envelope.send"), "caveats": {}},
}


class Signed(requests.auth.AuthBase):
    """Signs the request in the body as well, if it is one, so that it reaches the gate."""

    def __init__(self, author, shape, is_mended):
        self.author, self.shape, self.is_mended = author, shape, is_mended

    def __call__(self, request):
        if self.shape in USUAL and self.is_mended:
            request.body = self.resigned(json.loads(request.body)["request"]).encode()
            request.prepare_content_length(request.body)
        body = request.body.encode() if isinstance(request.body, str) else request.body or b""
        with suppress(pinfold.Invalid):  # A target that is too long to sign goes unsigned.
            now = datetime.now(UTC)
            request.headers["Authorization"] = wire.authorization(
                self.author, request.method, request.path_url, body, now
            )
        return request

    def resigned(self, generated):
        """With each generated field that the document's own validators take."""
        kind, content = self.shape.model_fields["request"].annotation, Content.of("a bid", "the payload")
        parts = {"content": wire.Packed.of(content)} if self.shape is wire.Sending else {}
        fields = {"request_id": fresh_id(), "time": datetime.now(UTC), **USUAL[self.shape]}
        fields |= {"payload_digest": content.digest} if parts else {}
        for name in generated.keys() - NOT_GENERATED:
            with suppress(pinfold.Invalid):
                self.author.sign(kind, **fields | {name: generated[name]})
                fields[name] = generated[name]
        return self.shape(request=self.author.sign(kind, **fields), **parts).model_dump_json()


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzed")
    with Host(folder / "host") as host:
        asyncio.run(pinfold.join(host.url, host.swarm.invite("vendor"), home=folder / "vendor")).close()
        host.swarm.issue("vendor", pinfold.Scope.for_action("envelope.send"))
        author = Author(host.swarm.id, "agent:vendor", Folder(folder / "vendor", "vendor").private_keys()[0])
        yield schemathesis.openapi.from_url(f"{host.url}/openapi.json"), author


@pytest.mark.xdist_group("schemathesis")
@pytest.mark.parametrize("mode", schemathesis.GenerationMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("route", router.routes, ids=lambda route: route.name)
def test_no_request_makes_the_gateway_fail(gateway, route, mode):
    (schema, author), (method,), statuses = gateway, route.methods, Counter()
    signed = Signed(author, route.endpoint.__annotations__.get("body"), mode is schemathesis.GenerationMode.POSITIVE)

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(schema[route.path][method].as_strategy(generation_mode=mode))
    def attempt(case):
        with suppress(KeyError, TypeError, ValueError):  # A long poll would take its time.
            if 0 < float(case.query["wait"]) <= wire.LONGEST_WAIT_SECONDS:
                case.query["wait"] = 0.01
        statuses[case.call_and_validate(auth=signed, checks=CHECKS).status_code] += 1

    attempt()

    assert set(statuses) - {401}, "no request got past the door"
    if mode is schemathesis.GenerationMode.POSITIVE and (method == "GET" or route.path in REACHED):
        assert statuses[200], statuses
