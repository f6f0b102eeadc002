CREATE TABLE formats (
    format BIGINT PRIMARY KEY,
    oldest_writer BIGINT NOT NULL,
    steps_done BIGINT NOT NULL,
    resume_after BIGINT NOT NULL
);
