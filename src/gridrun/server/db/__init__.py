"""The schema, its migrations, and transactions."""
