"""Signs one agent's requests and puts them to the gate."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from pinfold.gate.gate import Gate, Last
from pinfold.model.content import Content
from pinfold.model.documents import Author, Request, request_id_of
from pinfold.model.envelope import Draft, Envelope
from pinfold.model.errors import NotAuthentic
from pinfold.model.keys import Signer
from pinfold.model.relay import Forward
from pinfold.model.retries import SetAside, next_name
from pinfold.model.verdict import Verdict
from pinfold.swarm.forwarding import Forwarder

Q = TypeVar("Q", bound=Request)
T = TypeVar("T")


class Actor:
    def __init__(self, gate: Gate, signer: str, current_key: Callable[[], Signer], forwarder: Forwarder) -> None:
        self.forwarder = forwarder
        self._gate = gate
        self._signer = signer
        self._current_key = current_key
        self._author = self._load()

    def sign(self, kind: type[Q], step: str | None, /, **fields: Any) -> Q:
        if "time" not in fields:
            fields["time"] = self._gate.now()
        return self._author.sign(kind, request_id=request_id_of(step), **fields)

    def informed(self, request: Q, facts: Content | None) -> Q:
        """The request, signed over the facts too. It keeps its nonce, and so is still the same attempt."""
        if facts is None:
            return request
        unsigned = request.model_copy(update={"facts_digest": facts.digest})
        return unsigned.model_copy(update={"signature": self._author.key.sign(unsigned.signed_bytes)})

    def submit(
        self,
        kind: type[Request],
        step: str | None,
        content: Content | None = None,
        facts: Content | None = None,
        /,
        last: Last | None = None,
        **fields: Any,
    ) -> Verdict:
        if facts:
            fields["facts_digest"] = facts.digest
        try:
            return self.with_current_key(
                lambda: self._gate.submit(self.sign(kind, step, **fields), content, facts, last)
            )
        except SetAside:
            return self.submit(kind, next_name(cast(str, step)), content, facts, last, **fields)

    def send(
        self, draft: Draft, step: str | None, run: str | None, facts: Content | None = None, **more: Any
    ) -> Verdict:
        fields, now = vars(draft) | more, self._gate.now()
        payload, lifetime = Content.of(fields.pop("payload"), "the payload"), fields.pop("lifetime")
        expires_at = None if lifetime is None else now + lifetime
        fields |= {"run": run, "time": now, "payload_digest": payload.digest, "expires_at": expires_at}
        if not (self.forwarder.is_joined and (leaving := self.forwarder.fields_if_leaving(draft, step))):
            return self.submit(Envelope, step, payload, facts, **fields)
        at_home = self.submit(Forward, step, payload, facts, **fields | leaving)
        if not at_home.allowed:
            return at_home
        at_host = self.forwarder.put(cast(str, at_home.id))
        return at_host.model_copy(update={"receipts": at_home.receipts + at_host.receipts})

    def with_current_key(self, sign_and_submit: Callable[[], T]) -> T:
        """A readmitted agent has a new key, which a running worker has not read yet."""
        used = self._author
        try:
            return sign_and_submit()
        except NotAuthentic:
            self._author = self._load()
            if self._author.header == used.header:
                raise
            return sign_and_submit()

    def _load(self) -> Author:
        return Author(self._gate.swarm_id, self._signer, self._current_key())
