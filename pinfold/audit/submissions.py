"""What a log sends to a witness, as c2sp.org/tlog-witness has it."""

from dataclasses import dataclass
from typing import Self

from pinfold.audit.checkpoints import parse_hash, parse_size
from pinfold.audit.notes import Note, encode
from pinfold.model.errors import Invalid

ADD_CHECKPOINT = "/add-checkpoint"
ADD_SUCCESSIONS = "/pinfold/add-successions"
"""Not in the protocol, which has no way to replace a log's key. The body is the log's successions, one a line."""
SIZE_TYPE = "text/x.tlog.size"
_LONGEST_PROOF = 63


@dataclass(frozen=True)
class Submission:
    old_size: int
    proof: tuple[bytes, ...]
    note: Note

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            head, _, note = body.decode().partition("\n\n")
        except UnicodeDecodeError:
            raise Invalid("the request is not UTF-8 text") from None
        first, *proof = head.split("\n")
        if not first.startswith("old ") or len(proof) > _LONGEST_PROOF:
            raise Invalid(f"the request must start with `old SIZE` and at most {_LONGEST_PROOF} hashes, a line each")
        return cls(parse_size(first.removeprefix("old ")), tuple(map(parse_hash, proof)), Note.parse(note))

    def __str__(self) -> str:
        return "\n".join([f"old {self.old_size}", *map(encode, self.proof), "", str(self.note)])
