//! One typed definition of each table as it is today. Rows are written and copied through these, by named columns.
//!
//! To add a column, add its field here and a step in `migrations.rs`. A test holds the two together.
//!
//! Times are milliseconds since the epoch, and a `_tag` is a keyed hash. Plain columns beside a `sealed` one are only
//! its index: every decision reads the sealed form.

use super::sql::{Cell, Column, Param, Table, TableRow};
use crate::domain::{
    call::{Call, CallId, Tag, Tagger, Tags},
    seal::Sealed,
    time::Time,
};

/// Makes, for each table, a struct for its rows and a [`Table`] that names its key and columns.
macro_rules! tables {
    ($(
        $(#[$about:meta])*
        $row:ident in $name:literal by ($($key:ident),+) { $($(#[$meaning:meta])* $column:ident: $type:ty,)+ }
    )+) => {
        $(
            $(#[$about])*
            pub struct $row { $($(#[$meaning])* pub $column: $type,)+ }

            impl TableRow for $row {
                const TABLE: &'static Table = &Table {
                    name: $name,
                    key: &[$(stringify!($key)),+],
                    columns: &[$(Column { name: stringify!($column), kind: <$type as Cell>::KIND }),+],
                };

                fn into_params(self) -> Vec<Param> {
                    vec![$(self.$column.into()),+]
                }
            }
        )+

        pub const ALL: &[&Table] = &[$($row::TABLE),+];
    };
}

tables! {
    /// One row. Every transaction locks it, so the order of commits is the order of the log.
    HeadRow in "head" by (id) {
        id: i64,
        /// Negative once the store has been moved to PostgreSQL.
        format: i64,
        /// The keyring's version, so that a writer knows to read it again.
        keyring: i64,
        sealed: Sealed,
    }

    /// One row for each format after the first that the store has reached, or is on its way to.
    FormatRow in "formats" by (format) {
        format: i64,
        /// A release may write to the store if its own format is at least this.
        oldest_writer: i64,
        /// How many steps of this format's migration have ended.
        steps_done: i64,
        /// Where the next step goes on from, if it has begun.
        resume_after: i64,
    }

    /// The keyring, wrapped by each master key that may open it.
    KeyringRow in "keyrings" by (master) {
        master: String,
        ordinal: i64,
        sealed: Sealed,
    }

    SecretRow in "secrets" by (name) {
        name: String,
        updated_at: Time,
        sealed: Sealed,
    }

    /// The text of every policy that has been in force, and of every configuration's summary.
    PolicyRow in "policies" by (hash) {
        hash: String,
        bundle: String,
    }

    CallRow in "calls" by (number) {
        number: i64,
        id: CallId,
        agent: String,
        tool: String,
        created_at: Time,
        state: &'static str,
        /// The roles that may decide it, as `,a,b,`.
        roles: Option<String>,
        /// When it expires, or its send is given up on.
        due_at: Option<Time>,
        ended_at: Option<Time>,
        erased: i64,
        /// Of its request. Set while it is open.
        identity_tag: Option<i64>,
        /// Set while a new call could repeat it.
        repeat_tag: Option<i64>,
        subject_tag: Option<i64>,
        /// In place of `repeat_tag`, if only a call on the same subject could repeat it. One index then serves both.
        subject_repeat_tag: Option<i64>,
        /// The version at which its send ended, or the largest number while it is in flight.
        busy_until: Option<i64>,
        customer_tag: Option<i64>,
        reference_tag: Option<i64>,
        /// Of the provider's id for it or, while that is not known, of the key that it was sent under.
        provider_tag: Option<i64>,
        sealed: Sealed,
    }

    /// The fingerprints, subjects and customers of a call beyond the one of each that `calls` has. Most calls have none.
    CallTagRow in "call_tags" by (tag, number) {
        tag: i64,
        number: i64,
    }

    /// The calls that the worker is to send: approved ones, and unknown ones that it will send again.
    QueueRow in "queue" by (number) {
        number: i64,
        id: CallId,
        /// The ids of its upstream and its agent, with a space between them.
        lane: String,
        ready_at: Time,
        /// 0 for nothing, -1 for a freeze, or else the number of a call.
        waits_for: i64,
        large_bytes: u64,
    }

    /// What each call adds to the books: one row, and one more for a part that came back or for a dispute.
    PostingRow in "postings" by (number, part) {
        number: i64,
        part: i64,
        /// Its quarter hour.
        slot: i64,
        /// Its row of `totals` says what this stands for.
        kind: i64,
        minor: i64,
    }

    /// The sum of the postings of one kind in one quarter hour. It changes in the same transaction as they do.
    TotalRow in "totals" by (slot, kind) {
        slot: i64,
        /// A hash of the columns from `figure` to `currency`, which together are too long for a key.
        kind: i64,
        figure: &'static str,
        state: &'static str,
        tool: String,
        /// These two are ids.
        action: String,
        agent: String,
        rules: String,
        deciders: String,
        roles: String,
        /// Empty for a call with no amount, and `?` for one whose amount is unknown.
        currency: &'static str,
        calls: i64,
        /// The sum in two halves, so that no amount that an agent names can make it overflow.
        high: i64,
        low: i64,
        /// Its calls' numbers lie between these, so a list reads no others.
        first_number: i64,
        last_number: i64,
    }

    /// The search index. A segment is a run of calls, so a batch adds to a few pages and not to any of the whole index.
    CallTermRow in "call_terms" by (segment, term, number) {
        segment: i64,
        term: i64,
        number: i64,
    }

    /// The same for the records of requests that were refused.
    RefusalTermRow in "refusal_terms" by (segment, term, position) {
        segment: i64,
        term: i64,
        position: u64,
    }

    /// What `reconcile` has found, and not seen cleared up since.
    FindingRow in "findings" by (id) {
        id: String,
        /// The id of the oldest upstream that reaches the account.
        merchant: String,
        /// The quarter hour in which the refund was made, or else found.
        slot: i64,
        /// Of the provider's id.
        term: Option<i64>,
        call_id: Option<CallId>,
        /// These two are set for money that left outside the gateway.
        currency: Option<&'static str>,
        minor: Option<i64>,
        sealed: Sealed,
        acknowledgement: Option<Sealed>,
    }

    /// The bytes that a call sends.
    RequestRow in "requests" by (number) {
        number: i64,
        sealed: Sealed,
    }

    /// The redacted reply that a call got.
    ResultRow in "results" by (number) {
        number: i64,
        sealed: Sealed,
    }

    KeyRow in "idempotency_keys" by (tag) {
        tag: Vec<u8>,
        number: i64,
    }

    /// A limit's running totals.
    CounterRow in "counters" by (tag) {
        tag: Vec<u8>,
        idle_from: Option<Time>,
        sealed: Sealed,
    }

    /// The audit log. A pruned record keeps only its position and hash.
    RecordRow in "records" by (position) {
        position: u64,
        hash: Vec<u8>,
        time: Option<Time>,
        event: Option<String>,
        call_id: Option<CallId>,
        line: Option<String>,
        sealed: Option<Sealed>,
    }

    /// Every eighth level of the Merkle tree. The levels between are computed when a proof needs them.
    NodeRow in "nodes" by (level, position) {
        level: i64,
        position: u64,
        hash: Vec<u8>,
    }

    /// Notifications that have yet to be delivered.
    OutboxRow in "outbox" by (id) {
        id: String,
        channel: i64,
        written_at: Time,
        due_at: Time,
        tries: i64,
        problem: Option<String>,
        sealed: Sealed,
    }

    /// Sessions, passkeys, challenges, enrolment links and the lineage, each under a keyed hash of its kind and name.
    ItemRow in "items" by (tag) {
        tag: Vec<u8>,
        expires_at: Time,
        sealed: Sealed,
    }
}

impl CallRow {
    /// A call's plain columns, beside its sealed form.
    pub fn new(call: &Call, sealed: Sealed, tagger: &Tagger) -> Self {
        let tags = &call.tags;
        let state = call.state();
        let repeat_tag = if call.may_be_repeated() {
            tags.repeat.map(Tag::index)
        } else {
            None
        };
        Self {
            number: call.number,
            id: call.id,
            agent: call.inputs.agent.clone(),
            tool: call.inputs.tool.clone(),
            created_at: call.inputs.created_at,
            state: state.name(),
            roles: call.deciding_roles(),
            due_at: call.deadline(),
            ended_at: call.ended_at,
            erased: call.erased as i64,
            identity_tag: if state.is_open() {
                Some(tags.request.index())
            } else {
                None
            },
            repeat_tag: if tags.repeats_on_subject {
                None
            } else {
                repeat_tag
            },
            subject_tag: tags.subject.map(Tag::index),
            subject_repeat_tag: if tags.repeats_on_subject {
                repeat_tag
            } else {
                None
            },
            busy_until: if state.is_in_flight() {
                Some(i64::MAX)
            } else {
                call.sending.landed_version
            },
            customer_tag: tags.customer.map(Tag::index),
            reference_tag: tags.reference.map(Tag::index),
            provider_tag: call
                .name_at_provider()
                .map(|name| Tags::provider(tagger, call.inputs.upstream_id(), name).index()),
            sealed,
        }
    }
}
