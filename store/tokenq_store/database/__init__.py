"""What lasts: ended jobs, in SQLite or PostgreSQL. Only `settings` imports without SQLAlchemy."""
