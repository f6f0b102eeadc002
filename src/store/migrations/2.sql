-- From format 1 to format 2. Never edit it: a change is a step in `migrations.rs`.

-- Restoring a backup of format 1 over an upgraded database leaves these tables behind.
DROP TABLE IF EXISTS formats;
DROP TABLE IF EXISTS call_tags;
DROP TABLE IF EXISTS queue;
DROP TABLE IF EXISTS postings;
DROP TABLE IF EXISTS totals;
DROP TABLE IF EXISTS call_terms;
DROP TABLE IF EXISTS refusal_terms;
DROP TABLE IF EXISTS findings;

-- Most calls succeed and are erased in the end, and these two have no use for them then.
DROP INDEX calls_by_state;
CREATE INDEX calls_by_state ON calls (state, number, roles, agent) WHERE state <> 'succeeded';
DROP INDEX calls_ended;
CREATE INDEX calls_ended ON calls (erased, ended_at) WHERE ended_at IS NOT NULL AND erased < 2;

-- The start of an id has its time and some random bits, which narrow a search enough in half the room.
DROP INDEX records_by_call;
CREATE INDEX records_by_call ON records (substr(call_id, 6, 16)) WHERE call_id IS NOT NULL;

CREATE TABLE formats (
    format BIGINT PRIMARY KEY,
    oldest_writer BIGINT NOT NULL,
    steps_done BIGINT NOT NULL,
    resume_after BIGINT NOT NULL
);

CREATE TABLE call_tags (tag BIGINT NOT NULL, number BIGINT NOT NULL, PRIMARY KEY (tag, number)) /* keyed */;

CREATE TABLE queue (
    number BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    lane TEXT NOT NULL,
    ready_at BIGINT NOT NULL,
    waits_for BIGINT NOT NULL,
    large_bytes BIGINT NOT NULL
);
CREATE INDEX queue_ready ON queue (waits_for, lane, ready_at, number);

CREATE TABLE postings (
    number BIGINT NOT NULL,
    part BIGINT NOT NULL,
    slot BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    minor BIGINT NOT NULL,
    PRIMARY KEY (number, part)
) /* keyed */;

CREATE TABLE totals (
    slot BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    figure TEXT NOT NULL,
    state TEXT NOT NULL,
    tool TEXT NOT NULL,
    action TEXT NOT NULL,
    agent TEXT NOT NULL,
    rules TEXT NOT NULL,
    deciders TEXT NOT NULL,
    roles TEXT NOT NULL,
    currency TEXT NOT NULL,
    calls BIGINT NOT NULL,
    high BIGINT NOT NULL,
    low BIGINT NOT NULL,
    first_number BIGINT NOT NULL,
    last_number BIGINT NOT NULL,
    PRIMARY KEY (slot, kind)
) /* keyed */;

CREATE TABLE call_terms (
    segment BIGINT NOT NULL,
    term BIGINT NOT NULL,
    number BIGINT NOT NULL,
    PRIMARY KEY (segment, term, number)
) /* keyed */;

CREATE TABLE refusal_terms (
    segment BIGINT NOT NULL,
    term BIGINT NOT NULL,
    position BIGINT NOT NULL,
    PRIMARY KEY (segment, term, position)
) /* keyed */;

CREATE TABLE findings (
    id TEXT PRIMARY KEY,
    merchant TEXT NOT NULL,
    slot BIGINT NOT NULL,
    term BIGINT,
    call_id TEXT,
    currency TEXT,
    minor BIGINT,
    sealed BYTEA NOT NULL,
    acknowledgement BYTEA
);
CREATE INDEX findings_by_slot ON findings (slot, id);
CREATE INDEX findings_open ON findings (slot, id) WHERE acknowledgement IS NULL;
