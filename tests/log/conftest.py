from tests.gate.conftest import database_url, migrated_postgres
from tests.gate.rig import admission, bare, rig

__all__ = ["admission", "bare", "database_url", "migrated_postgres", "rig"]
