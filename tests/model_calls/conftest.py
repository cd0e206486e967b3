from tests.budgets.conftest import database_url, migrated_postgres, migrated_sqlite, rig

__all__ = ["database_url", "migrated_postgres", "migrated_sqlite", "rig"]
