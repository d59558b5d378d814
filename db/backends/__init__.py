"""All that tells SQLite from PostgreSQL."""
