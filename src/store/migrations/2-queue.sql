-- Restoring a backup of format 1 over an upgraded database leaves this table behind.
DROP TABLE IF EXISTS queue;
CREATE TABLE queue (
    number BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    lane TEXT NOT NULL,
    ready_at BIGINT NOT NULL,
    waits_for BIGINT NOT NULL,
    large_bytes BIGINT NOT NULL
);
CREATE INDEX queue_ready ON queue (waits_for, lane, ready_at, number);
