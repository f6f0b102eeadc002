//! Through PgBouncer in session mode, which `TILLKEEPER_TEST_PGBOUNCER` names. It must lead to the same server.

use crate::{neighbours::assert_stall_is_cut_off, on_postgres, support::*};

fn through_pooler(app: &App) -> String {
    let pooler = std::env::var("TILLKEEPER_TEST_PGBOUNCER");
    let pooler =
        pooler.expect("set TILLKEEPER_TEST_PGBOUNCER, as in postgres://USER@127.0.0.1:6432");
    format!("{pooler}/{}", app.database.name)
}

#[test]
fn replicas_facts_and_time_limits_work_through_pgbouncer() {
    let app = on_postgres().with(
        "
        facts:
          session:
            for: refund
            sql: { database: own, query: \"SELECT current_setting('statement_timeout') AS timeout, current_setting('transaction_read_only') AS read_only\" }
            keep: [timeout, read_only]",
    );
    let url = through_pooler(&app);
    let app = app
        .set("store", url.as_str())
        .set("databases.own.url", "own-url");
    app.secret("own-url", &url);
    let app = app.with_private_key_file().start();
    let other = app.spawn(app.command("serve --no-worker"));
    // What the writer's own session has, as a trigger inside its transaction sees it.
    app.database.run(
        "CREATE TABLE seen (limits TEXT);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO seen VALUES (current_setting('statement_timeout') || ' ' || current_setting('idle_in_transaction_session_timeout'));
           RETURN NULL; END $$;
         CREATE TRIGGER note AFTER INSERT ON requests EXECUTE FUNCTION note()",
    );

    let id = app.refund("o-1", 240).send().held();
    assert_eq!(
        app.database.texts("SELECT DISTINCT limits FROM seen"),
        ["20s 5s"]
    );
    assert_eq!(
        app.call(&id)["facts"]["session"],
        json!({ "timeout": "5s", "read_only": "on" })
    );
    let mut waiter = Connection::open(&other.agents);
    waiter.write(
        &app.agent(&format!("GET /_tillkeeper/calls/{id}"))
            .header("prefer", "wait=60")
            .wire(),
    );
    app.approve("lead", &id).ok();
    assert_eq!(
        Message::read(&mut waiter.0).unwrap().json["state"],
        "succeeded"
    );
    app.run("doctor").ok();
}

#[test]
fn a_replica_that_stalls_behind_pgbouncer_is_cut_off() {
    let app = on_postgres();
    let url = through_pooler(&app);
    assert_stall_is_cut_off(app.set("store", url.as_str()));
}
