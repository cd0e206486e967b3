"""Folds records into the log's tree, and checks each as it comes. It keeps keys and a few hashes, and no records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from pinfold.audit import records
from pinfold.audit.checkpoints import ORIGIN_PREFIX, Checkpoint, log_key, parse_hash
from pinfold.audit.cosignatures import Quorum
from pinfold.audit.notes import Note, VerifierKey, encode
from pinfold.audit.receipts import ReceiptChecks
from pinfold.audit.records import BadRecord, Inconsistent, Record
from pinfold.audit.report import KeySeen, Report
from pinfold.audit.signers import Signers
from pinfold.audit.tree import CompactRange, leaf_hash
from pinfold.model.documents import LOG, OPERATOR, Document, agent_signer
from pinfold.model.errors import Invalid
from pinfold.model.receipt import ReceiptKind

_EVIDENCE = "Keep both: they show that the operator has signed two histories."


@dataclass(frozen=True)
class Expected:
    """What the one who verifies knows from elsewhere."""

    checkpoints: Sequence[Note] = ()
    """Older ones, which the log must extend."""
    agent_keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Public keys or their ids, by the agent's name."""
    quorum: Quorum | None = None
    """The witnesses that must have cosigned every receipt shown."""

    @classmethod
    def of(
        cls,
        checkpoints: Sequence[str],
        agent_keys: Mapping[str, Sequence[str]] | None,
        witnesses: Sequence[str],
        quorum: int | None,
    ) -> Self:
        """From text as people hand it over."""
        required = Quorum(witnesses, quorum) if witnesses or quorum is not None else None
        return cls([Note.pasted(text) for text in checkpoints], agent_keys or {}, required)


class Verifier:
    """Of the whole log, or of what one agent may see. After an error it is of no more use."""

    def __init__(self, key: VerifierKey, agent: str | None, expected: Expected | None = None) -> None:
        """`key` is any that the log has had: each signs its successor, and the last signs the tree over them all."""
        self.swarm = key.name.removeprefix(ORIGIN_PREFIX)
        self.checkpoint: str | None = None
        self._key = key
        self._agent = agent
        self._expected = expected or Expected()
        self._tree = CompactRange()
        self._signers = Signers(self.swarm)
        self._checks = ReceiptChecks(self._signers, whole=agent is None)
        self._older = sorted(self._expected.checkpoints, key=lambda note: -Checkpoint.of(note).size)
        self._next_older = self._size_of_next_older()
        self._stopped_at_older = False
        self._receipt: Record | None = None
        self._digests: list[str] = []
        self._at_checkpoint = False
        self._receipts = self._contents = self._shown_up_to = 0
        self._latest: str | None = None
        self._key_lines: dict[int, int | None] = {}

    @property
    def size(self) -> int:
        return self._tree.size

    @property
    def root(self) -> bytes:
        return self._tree.root

    def key_of(self, signer: str) -> str | None:
        """The public key in force."""
        return next(reversed(self._signers.keys_of(signer)), None)

    def add(self, record: Record, line: int | None = None) -> None:
        position, keys = self.size, len(self._signers.seen)
        try:
            self._add(record)
        except BadRecord as error:
            if record.get("type") in (records.RECEIPT, records.GAP) and not isinstance(error, Inconsistent):
                error.position = position
            elif self._receipt and record.get("type") in (records.CONTENT, records.REQUEST):
                error.position = position - 1
            raise
        except Invalid as error:
            raise BadRecord(error.message) from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            fault = f"lacks `{error.args[0]}`" if isinstance(error, KeyError) else "has a field of the wrong type"
            raise BadRecord(f"the record {fault}") from None
        if len(self._signers.seen) > keys:
            self._key_lines[position] = line

    def finish(self) -> None:
        if not self._at_checkpoint:
            raise BadRecord("the records do not end in a checkpoint")
        self.check_expected()

    def check_expected(self) -> None:
        """What can be judged only once all the keys are known."""
        keys = [log_key(self.swarm, key) for key in self._signers.keys_of(LOG)]
        if self._key not in keys:
            raise BadRecord("the key that was given is not one of this log's", "Check where each came from.")
        for note in self._expected.checkpoints:
            if Checkpoint.of(note).origin != self._key.name or not any(map(note.is_signed_by, keys)):
                raise BadRecord("the older checkpoint is not signed by any key of this log")
        if self._older:
            raise self._not_extended(self._older[-1])
        for name, pinned in self._expected.agent_keys.items():
            if stranger := self._signers.first_unpinned(name, pinned):
                error = BadRecord(f"{name} is admitted with the key {stranger.public_key}, not with the one given")
                error.position, error.line = stranger.position, self._key_lines.get(stranger.position or 0)
                raise error

    def check_sealer(self, seal: Document) -> None:
        if seal.signer not in (LOG, self._agent and agent_signer(self._agent)):
            raise BadRecord(f"{seal.signer} cannot seal this bundle")
        # A party can seal with any key that it had, or the operator could silence it by admitting it anew.
        keys = self._signers.keys_of(seal.signer)[-1 if seal.signer == LOG else 0 :]
        if seal.swarm != self.swarm or not any(map(seal.is_signed_by, keys)):
            raise BadRecord(f"the seal does not bear the signature of {seal.signer}")

    def report(self, sealed_by: str | None = None) -> Report:
        """Raises `BadRecord` if too few witnesses have cosigned."""
        attested = self._expected.quorum and self._expected.quorum.require(self._shown_up_to)
        warnings = self._signers.warnings(self._expected.agent_keys)
        if self._agent is not None and self._agent not in self._expected.agent_keys:
            warnings.append(
                f"Nothing here shows that {self._agent}'s key is its own: whoever holds the log's key could have made "
                f"it. Ask {self._agent} for its key, and give that as --agent-key."
            )
        if unkept := self._checks.unkept if self._agent is None else 0:
            warnings.append(
                f"{unkept:,} of the operator's constitutions and deployments were not kept, or not checked."
            )
        return Report(
            swarm=self.swarm,
            party=self._agent,
            size=self.size,
            checkpoint=self.checkpoint,
            receipts=self._receipts,
            latest=self._latest,
            requests=dict(self._checks.requests),
            contents=self._contents,
            keys=tuple(self._signers.seen),
            extends=tuple(sorted({Checkpoint.of(note).size for note in self._expected.checkpoints})),
            sealed_by=sealed_by,
            witnesses=attested.witnesses if attested else (),
            witnessed_size=attested.size if attested else None,
            witnessed_at=attested.time if attested else None,
            warnings=tuple(warnings),
        )

    def close(self) -> None:
        self._checks.recalled.close()

    def state(self) -> dict[str, Any]:
        """For `resume`, of a party's view. It forgets which requests took effect, which a whole bundle shows."""
        return {
            "size": self.size,
            "hashes": list(map(encode, self._tree.hashes)),
            "keys": [key.model_dump() for key in self._signers.seen],
            "invitations": dict(self._checks.invitations),
            "checkpoint": self.checkpoint,
        }

    @classmethod
    def resume(cls, key: VerifierKey, agent: str, state: Mapping[str, Any]) -> Self:
        verifier = cls(key, agent)
        verifier._tree = CompactRange(state["size"], map(parse_hash, state["hashes"]))
        verifier.checkpoint = state["checkpoint"]
        verifier._checks.invitations.update(state["invitations"])
        for seen in map(KeySeen.model_validate, state["keys"]):
            verifier._signers.add(seen.signer, seen.public_key, seen.position, seen.by)
        return verifier

    def _add(self, record: Record) -> None:
        kind, self._at_checkpoint = record["type"], False
        if kind == records.FIRST_KEYS:
            self._add_first_keys(record)
        elif not self._signers.seen:
            raise BadRecord("the log's first keys are missing before this")
        elif kind == records.RECEIPT:
            self._add_receipt(record)
        elif kind == records.CONTENT:
            self._add_content(record)
        elif kind == records.REQUEST:
            self._checks.check_kept(self._receipt, record["request"])
        elif kind == records.GAP:
            self._add_gap(record)
        elif kind == records.CHECKPOINT:
            self._add_checkpoint(Note.parse(record["note"]))
        else:
            raise BadRecord(f"a record of the type {kind[:60]!r} does not belong here")

    def _add_first_keys(self, record: Record) -> None:
        """They need no signature: the first receipts name them by their hashes."""
        for signer in (LOG, OPERATOR):
            if self.size or self.key_of(signer) not in (None, record[signer]):
                raise BadRecord("the log's first keys are given a second time")
            if self.key_of(signer) is None:
                self._signers.add(signer, record[signer], None, "founding")
        self._pass_older()

    def _add_receipt(self, record: Record) -> None:
        self._check_position(record)
        entry = self._checks.check(record)
        about = record.get("agent")
        if self._agent not in (None, about) and (about or record["kind"] != ReceiptKind.KEY_ROTATE):
            raise BadRecord(f"the receipt is not about {self._agent}")
        self._tree.append(leaf_hash(entry))
        self._receipt, self._digests, self._latest = record, records.signed_digests(record), record["time"]
        self._receipts, self._shown_up_to = self._receipts + 1, self.size
        if self.size == self._next_older:
            self._pass_older()

    def _add_content(self, record: Record) -> None:
        digest = records.content_of(record).digest
        if digest != record["digest"] or digest not in self._digests:
            raise BadRecord("the content is not what the request before it was signed over")
        self._digests.remove(digest)
        self._contents += 1

    def _add_gap(self, record: Record) -> None:
        if self._agent is None:
            raise BadRecord("a bundle of the whole log has no gaps")
        self._check_position(record)
        self._tree.append(parse_hash(record["hash"]), record["count"])
        self._receipt, self._digests = None, []
        self._pass_older()

    def _check_position(self, record: Record) -> None:
        if (found := record["position"]) != self.size or type(found) is not int:
            advice = "A record was removed, added or moved."
            raise BadRecord(f"position {self.size} should come next, but this is {str(found)[:30]}", advice)

    def _add_checkpoint(self, note: Note) -> None:
        claimed = Checkpoint.of(note)
        # A log that has shrunk may be back at an earlier key.
        keys = self._signers.keys_of(LOG)[0 if claimed.size < self.size else -1 :]
        if claimed.origin != self._key.name or not any(note.is_signed_by(log_key(self.swarm, key)) for key in keys):
            raise BadRecord("the checkpoint is not signed by the key that the log had then")
        if claimed.size > self.size:
            raise BadRecord(f"the checkpoint is of {claimed.size:,} receipts, but the records stop at {self.size:,}")
        if claimed.size < self.size:
            raise Inconsistent(f"the checkpoint is of {claimed.size:,} receipts, but the log has had {self.size:,}")
        if claimed.root != self.root:
            raise Inconsistent(f"the {self.size:,} receipts so far are not those that the checkpoint was signed over")
        self.checkpoint, self._at_checkpoint = str(note), True
        if self._expected.quorum:
            self._expected.quorum.see(note)

    def _pass_older(self) -> None:
        """One that does not match stays, and is judged at the end, once it is known to be the log's."""
        while self._next_older == self.size and Checkpoint.of(self._older[-1]).root == self.root:
            self._older.pop()
            self._next_older = self._size_of_next_older()
        self._stopped_at_older = self._stopped_at_older or self._next_older == self.size

    def _size_of_next_older(self) -> int | None:
        return Checkpoint.of(self._older[-1]).size if self._older else None

    def _not_extended(self, older: Note) -> BadRecord:
        size = Checkpoint.of(older).size
        if size > self.size:
            message = f"the older checkpoint is of {size:,} receipts, but this log has only {self.size:,}"
            return Inconsistent(message, "Its tail was cut off, or it was exported before that checkpoint.")
        if self._stopped_at_older:
            return Inconsistent(f"the first {size:,} receipts are not those of the older checkpoint", _EVIDENCE)
        return BadRecord(
            f"the bundle cannot be held against a checkpoint of size {size:,}, which falls inside a gap",
            "Ask the operator to export it again, with the same --checkpoint.",
        )
