-- Restoring a backup of format 1 over an upgraded database leaves this table behind.
DROP TABLE IF EXISTS call_tags;

CREATE TABLE call_tags (tag BIGINT NOT NULL, number BIGINT NOT NULL, PRIMARY KEY (tag, number)) /* keyed */;
