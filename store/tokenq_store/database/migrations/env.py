"""Alembic runs this. `Database` gives it a connection that holds the lock, in a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
