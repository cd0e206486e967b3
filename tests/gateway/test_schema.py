"""Schemathesis makes requests from the OpenAPI document. They are signed, so that they get past the door."""

import asyncio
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
from pinfold.model.documents import Author
from pinfold.remote.folders import Folder
from pinfold.web.gateway.routes import router
from tests.remote.support import Host

EXAMPLES = 15
CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]


class Signed(requests.auth.AuthBase):
    """Signs the request in the body as well, if it is one, so that it reaches the gate."""

    def __init__(self, author, shape):
        self.author, self.shape = author, shape

    def __call__(self, request):
        with suppress(ValueError, AttributeError, TypeError, pinfold.Invalid):
            request.body = self.resigned(self.shape.model_validate_json(request.body)).encode()
            request.prepare_content_length(request.body)
        body = request.body.encode() if isinstance(request.body, str) else request.body or b""
        with suppress(pinfold.Invalid):  # A target that is too long to sign goes unsigned.
            now = datetime.now(UTC)
            request.headers["Authorization"] = wire.authorization(
                self.author, request.method, request.path_url, body, now
            )
        return request

    def resigned(self, body):
        ours = {"swarm", "signer", "key_id", "nonce", "signature", "run", "within", "facts_digest"}
        fields = {name: value for name, value in body.request if name not in ours} | {"time": datetime.now(UTC)}
        parts = {}
        if "payload_digest" in fields:
            content = Content.of("a bid", "the payload")
            fields["payload_digest"], parts = content.digest, {"content": wire.Packed.of(content)}
        return type(body)(request=self.author.sign(type(body.request), **fields), **parts).model_dump_json()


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
    signed = Signed(author, route.endpoint.__annotations__.get("body"))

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
