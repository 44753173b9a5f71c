"""The database: its tables, migrations and repositories."""
