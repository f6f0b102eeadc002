//! Stops a replica while PostgreSQL is sending it more rows than the sockets can hold, with the store's lock taken.

use std::{thread, time::Duration};

use crate::{support::*, while_locked};

/// Each call of this tool is held, and loads the earlier one on its topic, since it repeats that.
pub const POLICY: &str = "
tools:
  note: { upstream: shop, route: POST /notes, args: { properties: { topic: { type: string }, text: { type: string } } }, subject: args.topic }
rules: [{ name: notes, for: note, effect: hold, approvers: { roles: [risk] }, expires: 300d }]
repeats: [{ for: note, effect: hold, approvers: { roles: [risk] }, expires: 300d }]";
/// More than the sockets between the two can hold.
const PADDING: usize = 20_000_000;

/// Returns the connection of the request that the replica was serving. `None` if it was stopped at another moment.
pub fn in_the_middle_of_a_result(app: &App, replica: &Process) -> Option<Connection> {
    let topic = rand::random::<u64>().to_string();
    let note = |text: &str| {
        let request = Request::new(&replica.agents, "POST /shop/notes").by("bot");
        request
            .json(json!({ "topic": topic, "text": text }))
            .key(&format!("{topic}-{text}"))
    };
    let mut first = None;
    until("a note is held", || {
        first = Some(note("first").send()).filter(|reply| reply.code() == "approval_required");
        first.is_some()
    });
    let id = first.unwrap().id();
    // Real calls of this size would take a debug build too long to read. The replica never gets to open this one.
    let seal_as = |sealed: String| {
        app.database.run(&format!(
            "UPDATE calls SET sealed = {sealed} WHERE id = '{id}'"
        ))
    };
    seal_as(format!("sealed || repeat('x', {PADDING})::bytea"));

    let waits_for = |event: &str| {
        let sql = format!(
            "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL \
             AND application_name = 'tillkeeper' AND wait_event = '{event}'"
        );
        (0..100).any(|_| {
            thread::sleep(Duration::from_millis(10));
            !app.database.texts(&sql).is_empty()
        })
    };
    let mut request = Connection::open(&replica.agents);
    // A lock on the table keeps the replica's lookup from running until the replica has been stopped.
    let is_looking_up = while_locked(app, "LOCK TABLE idempotency_keys", || {
        request.write(&note("second").wire());
        let is_waiting = waits_for("relation");
        replica.signal("STOP");
        is_waiting
    });
    let is_stalled = is_looking_up && waits_for("ClientWrite");
    seal_as(format!("substring(sealed FOR length(sealed) - {PADDING})"));
    is_stalled.then_some(request)
}
