from tests.gate.conftest import admission, bare, database_url, migrated_postgres, rig

__all__ = ["admission", "bare", "database_url", "migrated_postgres", "rig"]
