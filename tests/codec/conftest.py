from tests.cli.conftest import cli, project, temporal  # noqa: F401
