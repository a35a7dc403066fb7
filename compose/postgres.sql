-- psql runs this once, on an empty data volume.
\set monitor_password `cat /secrets/monitor_password`
\set reader_password `cat /secrets/reader_password`

CREATE ROLE specwatch LOGIN PASSWORD :'monitor_password';
CREATE DATABASE specwatch OWNER specwatch;

-- Grafana's role. At each start the monitor lets it read the audit views, and nothing else.
CREATE ROLE specwatch_reader LOGIN PASSWORD :'reader_password' CONNECTION LIMIT 20;
ALTER ROLE specwatch_reader SET statement_timeout = '30s';
REVOKE ALL ON DATABASE specwatch FROM PUBLIC;
GRANT CONNECT ON DATABASE specwatch TO specwatch_reader;
