"""The codec endpoint, through which Temporal's UI and command line read encrypted payloads and those by reference."""

import hmac
from collections.abc import Sequence
from urllib.parse import urlsplit

from google.protobuf import json_format
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.common import RawValue
from temporalio.converter import DataConverter
from temporalio.exceptions import TemporalError

from pinfold.activities.codec import Encryption
from pinfold.activities.converter import converter_for
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.model.settings import MIB
from pinfold.swarm.core import Core
from pinfold.swarm.payload_keys import PayloadKeys
from pinfold.web.bodies import bounded_body

MAX_REQUEST_BYTES = 16 * MIB


def codec_app(core: Core, origins: Sequence[str] = ()) -> ASGIApp:
    """Every request needs the token, and one from a web page must also come from one of `origins`."""
    codec, converter = Encryption(PayloadKeys.required(core)), converter_for(core)
    allowed = [_origin(each) for each in origins]

    async def answer(request: Request) -> Response:
        # Temporal's UI can send no header of our choosing, so it has the token in the path.
        token = request.path_params.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(token.strip().encode(), codec.keys.current().token.encode()):
            return PlainTextResponse("This needs the token that `pinfold codec token` prints.\n", 401)
        if request.headers.get("origin") not in (None, *allowed):
            return PlainTextResponse("This page's origin was not given with --origin.\n", 403)
        body = await bounded_body(request, MAX_REQUEST_BYTES)
        try:
            given = json_format.Parse(body, Payloads()).payloads
        except (json_format.ParseError, ValueError):
            return PlainTextResponse("The body is not Temporal's payloads in JSON.\n", 400)
        if request.url.path.endswith("/encode"):
            made = await codec.encode(given)
        else:
            made = [await _readable(converter, codec.opened(payload)) for payload in given]
        written = json_format.MessageToJson(Payloads(payloads=made), indent=None)
        return Response(written, media_type="application/json", headers={"cache-control": "no-store"})

    paths = [f"{prefix}/{verb}" for prefix in ("", "/{token}") for verb in ("encode", "decode")]
    routes = [Route(path, answer, methods=["POST"]) for path in paths]
    app = Starlette(routes=routes, exception_handlers={PinfoldError: _refusal})
    return CORSMiddleware(app, allow_origins=allowed, allow_methods=["POST"], allow_headers=["*"])


async def _readable(converter: DataConverter, payload: Payload) -> Payload:
    try:
        (raw,) = await converter.decode([payload], [RawValue])
    except TemporalError:
        return payload  # What it referred to was erased, which must not hide the rest of a history.
    return Payload(metadata=raw.payload.metadata, data=raw.payload.data)


def _refusal(request: Request, error: Exception) -> Response:
    return PlainTextResponse(f"{error}\n", 422 if isinstance(error, Invalid) else 503)


def _origin(url: str) -> str:
    """As a browser writes it, from any address that was copied from the UI."""
    try:
        parts = urlsplit(url.strip().lower())
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc}".removesuffix(":443" if parts.scheme == "https" else ":80")
    except ValueError:
        pass
    raise Invalid(f"{url[:100]!r} is not the address of a web page", "Write it like https://temporal.example.com.")
