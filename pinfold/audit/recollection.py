"""A set that takes the same memory however much is put in it."""

import sqlite3
from hashlib import blake2b

from pinfold.model.errors import Unavailable

_IN_MEMORY = 50_000
_LONGEST = 200
_MARKS = 16 << 20


class Recollection:
    """The newest facts are in memory, since those are what receipts refer to. The rest are in a temporary file."""

    def __init__(self, in_memory: int = _IN_MEMORY) -> None:
        self._in_memory = in_memory
        self._newest: set[str] = set()
        self._older: sqlite3.Connection | None = None
        self._marks = bytearray()
        """One for each older fact, by its hash. Most facts that are asked for are new, and this spares the file."""

    def add(self, fact: str) -> None:
        if len(self._newest) >= self._in_memory:
            self._spill()
        self._newest.add(_bounded(fact))

    def __contains__(self, fact: str) -> bool:
        if (fact := _bounded(fact)) in self._newest:
            return True
        if self._older is None or not self._marks[hash(fact) % _MARKS]:
            return False
        return bool(self._older.execute("SELECT 1 FROM facts WHERE key = ?", (_key(fact),)).fetchone())

    def close(self) -> None:
        if self._older:
            self._older.close()

    def _spill(self) -> None:
        try:
            if self._older is None:
                # With no name, SQLite makes a file that nothing else can open and that goes with the process.
                self._older = sqlite3.connect("", check_same_thread=False)
                self._older.execute("PRAGMA journal_mode=OFF")
                self._older.execute("PRAGMA cache_size=-49152")  # In KiB, at most.
                self._older.execute("CREATE TABLE facts (key BLOB PRIMARY KEY) WITHOUT ROWID")
                self._marks = bytearray(_MARKS)
            self._older.executemany("INSERT OR IGNORE INTO facts VALUES (?)", zip(sorted(map(_key, self._newest))))
        except sqlite3.OperationalError as error:
            raise Unavailable(f"cannot write a temporary file: {error}", "Point TMPDIR at a disk with room.") from None
        for fact in self._newest:
            self._marks[hash(fact) % _MARKS] = True
        self._newest.clear()


def _bounded(fact: str) -> str:
    return fact if len(fact) <= _LONGEST else _key(fact).hex()


def _key(fact: str) -> bytes:
    return blake2b(fact.encode(), digest_size=16).digest()
