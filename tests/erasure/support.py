import subprocess

from sqlalchemy import text

from pinfold.store.everything import metadata


def tables_with(core, marker):
    """Those of which any value holds the marker."""

    def holds(value):
        return marker.encode() in (bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode())

    with core.database.engine.connect() as connection:
        rows = {name: connection.execute(text(f"SELECT * FROM {name}")).all() for name in metadata.tables}
    return {name for name in rows if any(holds(value) for row in rows[name] for value in row)}


def files_with(core, marker):
    """Read by another process, since closing a file of SQLite's in this one would drop its locks."""
    found = subprocess.run(["grep", "-rlaF", marker, core.home], capture_output=True, text=True, check=False)
    assert found.returncode in (0, 1), found.stderr
    return found.stdout.split()
