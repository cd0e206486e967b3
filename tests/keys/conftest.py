from tests.approvals.support import office
from tests.cli.conftest import cli, project, team
from tests.gate.conftest import admission, bare, database_url, migrated_postgres, rig
from tests.keys.support import elsewhere

__all__ = [
    "admission",
    "bare",
    "cli",
    "database_url",
    "elsewhere",
    "migrated_postgres",
    "office",
    "project",
    "rig",
    "team",
]
