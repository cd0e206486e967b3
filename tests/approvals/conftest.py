from tests.approvals.support import office
from tests.cli.conftest import cli, project
from tests.gate.conftest import admission, bare, database_url, migrated_postgres, rig

__all__ = ["admission", "bare", "cli", "database_url", "migrated_postgres", "office", "project", "rig"]
