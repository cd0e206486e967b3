"""One exchange with one witness, whose answers are trusted no further than their signatures."""

import asyncio
import ssl
from functools import cache

import httpx

from pinfold.audit.checkpoints import Checkpoint, parse_size
from pinfold.audit.cosignatures import cosignature_by, witness_key
from pinfold.audit.notes import Note
from pinfold.audit.submissions import ADD_CHECKPOINT, ADD_SUCCESSIONS, Submission
from pinfold.model.documents import LOG
from pinfold.model.errors import Invalid, Unavailable
from pinfold.store import signers
from pinfold.store.witnesses import WitnessRow
from pinfold.swarm import logged
from pinfold.swarm.core import Core

ANSWER_SECONDS = 5.0
_LONGEST_ANSWER = 64 * 1024
_TRIES = 5
_REFUSALS = {
    403: "it does not trust the log's key: give it what `pinfold key` prints",
    404: "it does not know this log: check its URL, and give it what `pinfold key` prints",
}


class Forked(Invalid):
    """The witness holds a history that this log does not extend."""


class Overtaken(Unavailable):
    """Another process has shown the witness a later checkpoint of this log."""


async def submit(core: Core, witness: WitnessRow, note: Note) -> Note:
    """Gives `note` with the witness's cosignature."""
    try:
        context = await asyncio.to_thread(_tls_context)
        async with asyncio.timeout(ANSWER_SECONDS), httpx.AsyncClient(verify=context, timeout=None) as client:
            return await _negotiate(core, client, witness, note)
    except TimeoutError:
        raise Unavailable(f"it did not answer within {ANSWER_SECONDS:g}s") from None
    except (httpx.HTTPError, ssl.SSLError) as error:
        raise Unavailable(f"it could not be reached ({type(error).__name__})") from None


async def _negotiate(core: Core, client: httpx.AsyncClient, witness: WitnessRow, note: Note) -> Note:
    size, held, introduced = Checkpoint.of(note).size, witness.size, False
    held = held if held <= size else 0  # The witness then says what it holds.
    for _ in range(_TRIES):
        proof = await asyncio.to_thread(logged.consistency, core, held, size) if 0 < held < size else ()
        status, answer = await _post(client, witness.url + ADD_CHECKPOINT, str(Submission(held, tuple(proof), note)))
        if status == 200:
            return _cosigned(witness, note, answer)
        if status == 422 or (status == 409 and _size_in(answer) == held):
            raise Forked(f"it has cosigned other receipts than this log's first {held:,}")
        if status == 409:
            if (held := _size_in(answer)) > size:
                now = await asyncio.to_thread(core.sequencer.catch_up)
                if held > now:
                    raise Forked(f"it has cosigned {held:,} receipts, but this log has only {now:,}")
                raise Overtaken("it has moved on to a later checkpoint")
        elif status == 403 and not introduced:
            introduced = True
            if line := await core.database.aread(lambda tx: signers.successions(tx, LOG)):
                await _post(client, witness.url + ADD_SUCCESSIONS, "".join(f"{s.model_dump_json()}\n" for s in line))
        else:
            raise Unavailable(_REFUSALS.get(status, f"it answered with status {status}"))
    raise Unavailable("it keeps changing the size that it says it holds")


async def _post(client: httpx.AsyncClient, url: str, body: str) -> tuple[int, str]:
    answer = b""
    async with client.stream("POST", url, content=body, headers={"accept-encoding": "identity"}) as response:
        async for piece in response.aiter_raw():
            if len(answer := answer + piece) > _LONGEST_ANSWER:
                raise Unavailable(f"its answer is over the limit of {_LONGEST_ANSWER:,} bytes")
    return response.status_code, answer.decode(errors="replace")


def _cosigned(witness: WitnessRow, note: Note, answer: str) -> Note:
    try:
        found = cosignature_by(witness_key(witness.verifier_key), Note.parse(f"{note.text}\n{answer}"))
    except Invalid:
        found = None
    if found is None:
        raise Unavailable("its answer is not a cosignature by the key that it was added with")
    return note.adding(found[1])


def _size_in(answer: str) -> int:
    try:
        return parse_size(answer.strip())
    except Invalid:
        raise Unavailable("it answered with status 409, and no size") from None


@cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()
