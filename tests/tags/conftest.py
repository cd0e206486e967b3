from tests.gate.conftest import admission, bare, database_url, migrated_postgres

__all__ = ["admission", "bare", "database_url", "migrated_postgres"]
