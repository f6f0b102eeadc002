-- Format 1. For SQLite, BIGINT becomes INTEGER and BYTEA becomes BLOB.
-- Times are milliseconds since the epoch. A `_tag` is a keyed hash. Plain columns beside a `sealed` one are
-- only its index: every decision reads the sealed form.

-- One row. Every transaction locks it, so the order of commits is the order of the log.
CREATE TABLE head (
    id BIGINT PRIMARY KEY,
    format BIGINT NOT NULL,
    keyring BIGINT NOT NULL,
    sealed BYTEA NOT NULL
);

-- The keyring, wrapped by each master key that may open it.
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
    -- The roles that may decide it, as `,a,b,`.
    roles TEXT,
    due_at BIGINT,
    ended_at BIGINT,
    erased BIGINT NOT NULL,
    -- Set while it is open.
    identity_tag BIGINT,
    -- Set while a new call could repeat it.
    repeat_tag BIGINT,
    subject_tag BIGINT,
    -- In place of `repeat_tag`, if only a call on the same subject could repeat it. One index then serves both.
    subject_repeat_tag BIGINT,
    -- The version at which its send ended, or the largest number while it is in flight.
    busy_until BIGINT,
    customer_tag BIGINT,
    reference_tag BIGINT,
    -- Of the provider's id for it or, while that is not known, of the key that it was sent under.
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

-- A pruned record keeps only its position and hash.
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

-- Every eighth level of the Merkle tree. The levels between are computed when a proof needs them.
CREATE TABLE nodes (level BIGINT NOT NULL, position BIGINT NOT NULL, hash BYTEA NOT NULL, PRIMARY KEY (level, position));

-- Notifications that have yet to be delivered.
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

-- Sessions, passkeys, challenges and enrolment links, each under a keyed hash of its kind and name.
CREATE TABLE items (tag BYTEA PRIMARY KEY, expires_at BIGINT NOT NULL, sealed BYTEA NOT NULL);
