"""The half of the gate that an agent needs in order to join, send and handle capabilities."""

from datetime import datetime
from typing import Protocol

from pinfold.model.content import Content
from pinfold.model.documents import Request
from pinfold.model.identity import Passport
from pinfold.model.verdict import Verdict


class Messaging(Protocol):
    """Only signed documents and their content cross it, so the gate may as well be on another machine."""

    swarm_id: str

    def now(self) -> datetime: ...

    def register(self, passport: Passport) -> Verdict: ...

    def submit(self, request: Request, content: Content | None = None, facts: Content | None = None) -> Verdict: ...
