"""Alembic's entry point. `pinfold.store.migrate` supplies the connection, inside its own transaction."""

from alembic import context

from pinfold.store.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
