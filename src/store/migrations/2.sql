-- Restoring a backup of format 1 over an upgraded database leaves this table behind.
DROP TABLE IF EXISTS formats;

CREATE TABLE formats (
    format BIGINT PRIMARY KEY,
    oldest_writer BIGINT NOT NULL,
    steps_done BIGINT NOT NULL,
    resume_after BIGINT NOT NULL
);
