from tests.cli.conftest import cli, project, spawn  # noqa: F401
