"""A joined agent's copy of its part of the host's log. Folding each new page onto it proves that the log only grew."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal

from pinfold.audit.bundle import write_bundle
from pinfold.audit.checkpoints import Checkpoint, parse_hash
from pinfold.audit.notes import Note, VerifierKey
from pinfold.audit.records import (
    CHECKPOINT,
    CONTENT,
    GAP,
    RECEIPT,
    BadRecord,
    Inconsistent,
    Record,
    content_record,
    from_line,
    gap_record,
    receipt_of,
    signed_digests,
    to_line,
)
from pinfold.audit.tree import node_hash
from pinfold.audit.verifier import Verifier
from pinfold.model import files
from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.documents import Author, agent_signer
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.model.keys import key_id
from pinfold.model.wire import LogPage
from pinfold.remote import folders
from pinfold.remote.alarm import Alarm, logger
from pinfold.remote.folders import RESTORE, Folder, Membership
from pinfold.remote.hearsay import tamed
from pinfold.remote.promises import Promises

# No checkpoint vouches for a page until the last, so a host could otherwise go on for ever.
_MOST_PAGES = 10_000
_MOST_BYTES = 1 << 30
_BLANK = b" "


class Kept(Frozen):
    agent: str
    url: str
    key: str
    """The host's verifier key."""
    agent_key: str
    """The id of the agent's own key, for whoever checks its bundle."""
    receipts: int
    size: int
    """Of the host's whole log, at `checkpoint`."""
    checkpoint: str | None
    faults: tuple[str, ...]
    """What a person should take up with the host's operator."""


class _State(Frozen):
    format: Literal[1] = 1
    length: int = 0
    """Of the records' file. Anything beyond is from a sync that did not finish."""
    tail: tuple[Record, ...] = ()
    """The gaps and the checkpoint after those. They are merged, so that other parties' traffic takes no room here."""
    receipts: int = 0
    size: int = 0
    checkpoint: str | None = None
    agent_key: str | None = None
    verifier: dict[str, Any] | None = None
    cosigners: tuple[str, ...] = ()
    """Whose signatures the file has on a checkpoint after its last receipt."""


class Archive:
    def __init__(self, folder: Folder, membership: Membership) -> None:
        self._folder = folder
        self._membership = membership
        self._path = folder.path / "log"
        self._records_file = self._path / "records.jsonl"
        self._state_file = self._path / "state.json"
        self.alarm = Alarm(self._path, membership.name)
        self.promises = Promises(self._path / "promised")

    def keep_sent(self, content: Content) -> None:
        """Until its receipt comes, so that a host which erases or withholds it takes no proof away."""
        files.write(self._sent_file(content.digest), to_line(content_record(content)).decode())

    def kept(self) -> Kept:
        with self._folder.locked("state"):
            state, member, faults = self._state(), self._membership, []
            if forked := self.alarm.error:
                faults.append(forked.message)
            if missing := self.promises.broken():
                faults.append(f"the log lacks {len(missing)} receipts that the host promised, such as {missing[0]}")
            if self._is_stranger(state.agent_key):
                faults.append(self._impersonation())
            held = state.model_dump(include={"receipts", "size", "checkpoint"})
            own = key_id(self._folder.private_keys()[0].public_key)
        return Kept(agent=member.name, url=member.url, key=member.log_key, agent_key=own, faults=tuple(faults), **held)

    def agent_key(self) -> str | None:
        """The agent's public key, as the log has it."""
        return self._state().agent_key

    def records(self) -> Iterator[Record]:
        state = self._state()
        yield from (from_line(line) for _, line in self._lines(state) if not line.startswith(_BLANK))
        yield from state.tail

    def erase(self, receipt: str | None, before: datetime | None) -> int:
        """Blanks the payloads of one receipt, or of all before a time, where they lie. Says how many there were."""
        with self._folder.locked("log"):
            state, erased, is_chosen = self._state(), 0, False
            with self._appending(state) as file:
                for start, line in self._lines(state):
                    record = None if line.startswith(_BLANK) else from_line(line)
                    if record and record["type"] == RECEIPT:
                        is_chosen = receipt_of(record).time < before if before else record["id"] == receipt
                    # One that a crash left half blank is finished too.
                    elif (is_chosen and record["type"] == CONTENT) if record else line.strip():
                        os.pwrite(file.fileno(), _BLANK * (len(line) - 1), start)
                        erased += 1
                files.sync(file)
            for unsettled in (self._folder.path / "sent").glob("*.json"):
                if before and unsettled.stat().st_mtime < before.timestamp():
                    unsettled.unlink()
                    erased += 1
            return erased

    def sync(self, page_from: Callable[[int], LogPage]) -> Kept:
        """Keeps all that is new, or nothing."""
        with self._folder.locked("log"):
            self.alarm.check()
            before, due, new = self._state(), self.promises.due(), set[str]()
            with closing(self._verifier(before)) as verifier, self._appending(before) as file:
                tail, used, cosigners = list(before.tail), list[Path](), set(before.cosigners)
                for record in self._checked(page_from, verifier, before, used):
                    if record["type"] == RECEIPT:
                        new.add(record["id"])
                    _add(record, tail, cosigners, file)
                    if file.tell() - before.length > _MOST_BYTES:
                        raise PinfoldError(f"{self._membership.url} sent over {_MOST_BYTES:,} bytes in one sync")
                after = _State(
                    length=file.tell(),
                    tail=tuple(tail),
                    receipts=before.receipts + len(new),
                    size=verifier.size,
                    checkpoint=verifier.checkpoint,
                    agent_key=verifier.key_of(agent_signer(self._membership.name)),
                    verifier=verifier.state(),
                    cosigners=tuple(sorted(cosigners)),
                )
                if after != before:
                    self._save(after, file)
            with self._folder.locked("state"):
                self._follow_key(before.agent_key, after.agent_key)
                self.promises.settle(new, due, lambda: (r["id"] for r in self.records() if r["type"] == RECEIPT))
            for sent in used:
                sent.unlink(missing_ok=True)
        return self.kept()

    def mark(self) -> Kept:
        """Keeps the newest checkpoint for good, so that later bundles can be held against it."""
        with self._folder.locked("log"):
            self._mark()
            return self.kept()

    def export(self, file: Path) -> Kept:
        with self._folder.locked("log"):
            self._export(file)
            return self.kept()

    def set_aside(self) -> Path:
        """Ends the alarm. The next sync starts from the log's beginning."""
        with self._folder.locked("log"):
            if not self.alarm.error:
                raise Invalid(f"the log of {self._membership.url} has not forked, so there is nothing to dismiss")
            self._export(self._path / "bundle.jsonl")
            evidence = self._path.with_name(f"forked-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
            files.move(self._path, evidence)
            return evidence

    def _lines(self, state: _State) -> Iterator[tuple[int, bytes]]:
        """Each with its offset."""
        if state.length:
            self._check_length(state)
            with self._records_file.open("rb") as stream:
                while (start := stream.tell()) < state.length:
                    yield start, stream.readline()

    def _checked(
        self, page_from: Callable[[int], LogPage], verifier: Verifier, before: _State, used: list[Path]
    ) -> Iterator[Record]:
        url, record, own = self._membership.url, Record(), list[str]()
        try:
            for _ in range(_MOST_PAGES):
                page = page_from(start := verifier.size)
                for record in page.records:
                    if record.get("type") == CONTENT and record.get("digest") in own:
                        continue
                    verifier.add(record)
                    yield record
                    if record["type"] == RECEIPT:
                        own = [digest for digest in signed_digests(record) if self._sent_file(digest).exists()]
                        for sent in map(self._sent_file, own):
                            verifier.add(content := from_line(sent.read_bytes()))
                            used.append(sent)
                            yield content
                if not page.more:
                    return verifier.finish()
                if verifier.size == start:
                    break
            raise BadRecord("its pages do not come to an end")
        except BadRecord as error:
            if isinstance(error, Inconsistent) and before.checkpoint:
                offered = Checkpoint.of(Note.parse(record["note"])).size
                change = "has shrunk" if offered < before.size else "has been rewritten"
                message = (
                    f"THE LOG OF {url} HAS FORKED: it {change}. The host signed it at {before.size:,} receipts, "
                    f"and now signs a history of {offered:,} that does not continue that one"
                )
                self.alarm.sound(message, before.checkpoint, record["note"])
            raise BadRecord(
                f"the log of {url} does not verify: {tamed(error.message)}",
                "Nothing new was kept. Check the URL, and tell the host's operator.",
            ) from None

    def _follow_key(self, before: str | None, now: str | None) -> None:
        """The next key takes over once the log shows it, so a bundle can always be sealed with `agent.key`."""
        folder = self._folder
        if folder.next_key_file.exists() and folders.read_key(folder.next_key_file).public_key == now:
            files.move(folder.next_key_file, folder.key_file)
        if now != before and self._is_stranger(now):
            logger.error("%s", self._impersonation())

    def _is_stranger(self, public_key: str | None) -> bool:
        return public_key not in (None, *(key.public_key for key in self._folder.private_keys()))

    def _impersonation(self) -> str:
        return f"the log of {self._membership.url} gives {self._membership.name} a key that is not the one kept here"

    def _export(self, file: Path) -> None:
        if not self._mark().checkpoint:
            raise Invalid(f"nothing is kept yet of the log of {self._membership.url}", "Run `pinfold host sync`.")
        name = self._membership.name
        author = Author(self._membership.swarm, agent_signer(name), folders.read_key(self._folder.key_file))
        write_bundle(file, name, self._rechecked(), author, datetime.now(UTC))

    def _rechecked(self) -> Iterator[Record]:
        """Damage is better found now than by whoever is handed the bundle."""
        with closing(self._verifier(_State())) as verifier:
            try:
                for record in self.records():
                    verifier.add(record)
                    yield record
                verifier.finish()
            except BadRecord as error:
                raise Invalid(f"{self._records_file} is damaged: {error.message}", RESTORE) from None

    def _mark(self) -> _State:
        state = self._state()
        if state.tail:
            with self._appending(state) as file:
                file.writelines(map(to_line, state.tail))
                self._save(state := state.model_copy(update={"length": file.tell(), "tail": ()}), file)
        return state

    def _verifier(self, state: _State) -> Verifier:
        key, name = VerifierKey.parse(self._membership.log_key), self._membership.name
        return Verifier.resume(key, name, state.verifier) if state.verifier else Verifier(key, name)

    def _state(self) -> _State:
        return folders.read(self._state_file, _State) if self._state_file.exists() else _State()

    def _appending(self, state: _State) -> IO[bytes]:
        files.make_folder(self._path)
        self._records_file.touch(0o600)
        self._check_length(state)
        file = self._records_file.open("r+b")
        file.seek(file.truncate(state.length))
        return file

    def _check_length(self, state: _State) -> None:
        if self._records_file.stat().st_size < state.length:
            raise Invalid(f"{self._records_file} is cut short", RESTORE)

    def _save(self, state: _State, file: IO[bytes]) -> None:
        files.sync(file)
        files.write(self._state_file, state.model_dump_json())

    def _sent_file(self, digest: str) -> Path:
        # A digest from the host's records is not known to be one.
        return self._folder.path / "sent" / f"{fingerprint(digest)}.json"


def _add(record: Record, tail: list[Record], cosigners: set[str], file: IO[bytes]) -> None:
    """The newest checkpoint vouches for all that earlier ones did. Of those, only each witness's first is kept."""
    if tail and tail[-1]["type"] == CHECKPOINT:
        tail.pop()
    if record["type"] == CHECKPOINT:
        tail.append({"type": CHECKPOINT, "note": record["note"]})
        signers = {signature.name for signature in Note.parse(record["note"]).signatures}
        if len(signers) > 1 and not signers <= cosigners:
            cosigners |= signers
            file.writelines(map(to_line, tail))
            tail.clear()
    elif record["type"] == GAP:
        start, count, subtree = record["position"], record["count"], parse_hash(record["hash"])
        while tail and tail[-1]["count"] == count and tail[-1]["position"] % (2 * count) == 0:
            left = tail.pop()
            start, count, subtree = left["position"], 2 * count, node_hash(parse_hash(left["hash"]), subtree)
        tail.append(gap_record(start, count, subtree))
    else:
        file.writelines(map(to_line, [*tail, record]))
        tail.clear()
        cosigners.clear()
