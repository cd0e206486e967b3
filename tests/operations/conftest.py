from tests.cli.conftest import cli, project, spawn, team, temporal, up  # noqa: F401
from tests.gate.conftest import admission, bare, database_url, migrated_postgres, rig  # noqa: F401
