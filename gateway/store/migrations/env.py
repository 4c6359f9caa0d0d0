"""Alembic's entry point. `gateway.store.migrate` supplies the connection and its transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
