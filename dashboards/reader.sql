-- A role that can only read. Run it with psql as the role that ingests, with READER_PASSWORD in the environment.
\set password `printenv READER_PASSWORD`
CREATE ROLE profdb_reader LOGIN PASSWORD :'password';
ALTER ROLE profdb_reader SET statement_timeout = '60s';
GRANT SELECT ON ALL TABLES IN SCHEMA public TO profdb_reader;
-- Ingest adds partitions, and an upgrade makes the views again.
ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO profdb_reader;
