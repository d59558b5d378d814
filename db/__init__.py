"""Tables, views, engines and bulk loading: the only package that knows SQLite from PostgreSQL."""
