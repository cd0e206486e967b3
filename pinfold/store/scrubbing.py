"""Gets deleted rows out of the database's own files."""

import time
from contextlib import closing

from pinfold.model.errors import Unavailable
from pinfold.model.settings import MIB
from pinfold.store.database import Database

_REWRITTEN = "contents, steps, events, answers, runs, attestations"
# Writers wait while a checkpoint does, so it waits briefly and often.
_WAIT_MILLISECONDS, _TRIES = 50, 100
# Even with `secure_delete`, SQLite leaves pieces of rows that it has moved between pages. Only a rewrite drops them.
_QUICKLY_REWRITTEN_BYTES = 128 * MIB


def scrub(database: Database, vacuum: bool) -> None:
    """Empties SQLite's write-ahead log. `vacuum` first rewrites the files, for which decisions wait.

    A SQLite file that is small enough for that wait to be brief is always rewritten.
    """
    with database.reachable(), closing(database.engine.raw_connection()) as pooled:
        connection = pooled.driver_connection
        assert connection is not None
        pooled.detach()  # Its settings must not reach a decision.
        if not database.is_sqlite:
            if vacuum:
                connection.execute(f"VACUUM (FULL, ANALYZE) {_REWRITTEN}")
            return
        ((size,),) = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        if vacuum or size <= _QUICKLY_REWRITTEN_BYTES:
            connection.execute("VACUUM")
        connection.execute(f"PRAGMA busy_timeout={_WAIT_MILLISECONDS}")
        for _ in range(_TRIES):
            is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if not is_busy:
                return
            time.sleep(_WAIT_MILLISECONDS / 1000)
    raise Unavailable(
        f"the content is erased, but a long read keeps a copy in {database.name}-wal",
        "Erase again once that read has ended.",
    )
