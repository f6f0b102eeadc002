-- Format 1, as it was released. Never edit it: a change is a step in `migrations.rs`. `tables.rs` says what each
-- column means. For SQLite, BIGINT becomes INTEGER, BYTEA becomes BLOB, and a keyed table has no row id.

CREATE TABLE head (
    id BIGINT PRIMARY KEY,
    format BIGINT NOT NULL,
    keyring BIGINT NOT NULL,
    sealed BYTEA NOT NULL
);

CREATE TABLE keyrings (master TEXT PRIMARY KEY, ordinal BIGINT NOT NULL, sealed BYTEA NOT NULL);

CREATE TABLE secrets (name TEXT PRIMARY KEY, updated_at BIGINT NOT NULL, sealed BYTEA NOT NULL);

CREATE TABLE policies (hash TEXT PRIMARY KEY, bundle TEXT NOT NULL);

CREATE TABLE calls (
    number BIGINT PRIMARY KEY,
    id TEXT NOT NULL,
    agent TEXT NOT NULL,
    tool TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    state TEXT NOT NULL,
    roles TEXT,
    due_at BIGINT,
    ended_at BIGINT,
    erased BIGINT NOT NULL,
    identity_tag BIGINT,
    repeat_tag BIGINT,
    subject_tag BIGINT,
    subject_repeat_tag BIGINT,
    busy_until BIGINT,
    customer_tag BIGINT,
    reference_tag BIGINT,
    provider_tag BIGINT,
    sealed BYTEA NOT NULL
);
CREATE UNIQUE INDEX calls_by_id ON calls (id);
-- With `roles` and `agent`, an inbox skips other people's calls without reading them.
CREATE INDEX calls_by_state ON calls (state, number, roles, agent);
CREATE INDEX calls_due ON calls (state, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_ended ON calls (erased, ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX calls_by_identity ON calls (identity_tag) WHERE identity_tag IS NOT NULL;
CREATE INDEX calls_by_repeat ON calls (repeat_tag) WHERE repeat_tag IS NOT NULL;
CREATE INDEX calls_by_subject ON calls (subject_tag, subject_repeat_tag) WHERE subject_tag IS NOT NULL;
-- In order of time, so that a send's end rewrites no scattered page. The `+ 0` makes a query choose this index.
CREATE INDEX calls_busy ON calls (busy_until, (subject_tag + 0)) WHERE busy_until IS NOT NULL;
CREATE INDEX calls_by_customer ON calls (customer_tag, number) WHERE customer_tag IS NOT NULL;
CREATE INDEX calls_by_reference ON calls (reference_tag, number) WHERE reference_tag IS NOT NULL;
CREATE INDEX calls_by_provider ON calls (provider_tag) WHERE provider_tag IS NOT NULL;

CREATE TABLE requests (number BIGINT PRIMARY KEY, sealed BYTEA NOT NULL);

CREATE TABLE results (number BIGINT PRIMARY KEY, sealed BYTEA NOT NULL);

CREATE TABLE idempotency_keys (tag BYTEA PRIMARY KEY, number BIGINT NOT NULL) /* keyed */;

CREATE TABLE counters (tag BYTEA PRIMARY KEY, idle_from BIGINT, sealed BYTEA NOT NULL);
CREATE INDEX counters_idle ON counters (idle_from) WHERE idle_from IS NOT NULL;

CREATE TABLE records (
    position BIGINT PRIMARY KEY,
    hash BYTEA NOT NULL,
    time BIGINT,
    event TEXT,
    call_id TEXT,
    line TEXT,
    sealed BYTEA
);
CREATE INDEX records_by_call ON records (call_id) WHERE call_id IS NOT NULL;

CREATE TABLE nodes (level BIGINT NOT NULL, position BIGINT NOT NULL, hash BYTEA NOT NULL, PRIMARY KEY (level, position));

CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    channel BIGINT NOT NULL,
    written_at BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    tries BIGINT NOT NULL,
    problem TEXT,
    sealed BYTEA NOT NULL
);
CREATE INDEX outbox_due ON outbox (channel, due_at);
CREATE INDEX outbox_failing ON outbox (channel) WHERE problem IS NOT NULL;

CREATE TABLE items (tag BYTEA PRIMARY KEY, expires_at BIGINT NOT NULL, sealed BYTEA NOT NULL);
