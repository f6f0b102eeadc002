//! Connections last, and a crowd of them shuts nobody else out.

use std::{io::Write, process::Command, thread, time::Duration};

use crate::support::*;

#[test]
fn a_refusal_that_leaves_the_body_unread_keeps_the_connection_or_says_that_it_does_not() {
    let app = App::running();
    let read = app.agent("GET /shop/customers/c-1");
    let refused = [
        (app.agent("POST /shop/nothing"), 404),
        (app.agent("POST /shop/refunds").by("stranger"), 401),
        (app.agent("POST /_tillkeeper/nothing"), 404),
    ];
    let mut connection = Connection::open(&app.server().agents);
    for (request, status) in refused {
        let wire = request.json(json!({ "pad": "x".repeat(200_000) })).wire();
        let (first, second) = wire.split_at(1000);
        connection.write(first);
        thread::sleep(Duration::from_millis(20));
        assert_eq!(
            Message::read(&mut connection.write(second).0)
                .unwrap()
                .status,
            status
        );
        connection.send(&read).ok();
    }
    let never_sent = app
        .agent("POST /shop/nothing")
        .header("content-length", "10");
    assert_eq!(
        connection.send(&never_sent).header("connection"),
        Some("close")
    );

    let mut control = Connection::open(&app.server().control);
    control
        .send(
            &app.person("ops", "POST /v1/nothing")
                .json(json!({ "pad": "x".repeat(50_000) })),
        )
        .is(404, "not_found");
    control.send(&app.person("ops", "GET /healthz")).ok();
}

#[test]
fn read_timeout_ends_a_slow_second_request_and_not_an_idle_connection() {
    let app = App::new().set("bounds.read_timeout", "1s").start();
    let read = app.agent("GET /shop/customers/c-1");
    let [mut idle, mut slow] = [(); 2].map(|()| Connection::open(&app.server().agents));
    idle.send(&read).ok();
    slow.send(&read).ok();
    assert_eq!(slow.write(&read.wire()[..20]).rest(), "");
    // A silent one that opens now lasts one more `read_timeout`.
    assert_eq!(Connection::open(&app.server().agents).rest(), "");
    idle.send(&read).ok();
}

#[test]
fn a_low_soft_limit_on_files_is_raised() {
    let mut app = App::new();
    app.secret("shop-key", SHOP_KEY);
    let mut command = Command::new("sh");
    command
        .current_dir(app.path(""))
        .args(["-c", "ulimit -S -n 64 && exec \"$0\" serve", BINARY]);
    app.serve_by(command);
    let read = app.agent("GET /shop/customers/c-1");
    let mut connections: Vec<_> = (0..150)
        .map(|_| Connection::open(&app.server().agents))
        .collect();
    for _ in 0..2 {
        connections
            .iter_mut()
            .for_each(|connection| drop(connection.send(&read).ok()));
    }
}

#[test]
fn an_agent_has_only_so_many_waiters_and_each_is_woken() {
    let app = App::new().with_other_agent().start();
    let id = app.refund("o-1", 240).send().held();
    let wait = app
        .agent(&format!("GET /_tillkeeper/calls/{id}"))
        .header("prefer", "wait=60");
    allow_many_files();
    let mut waiters: Vec<_> = (0..1000)
        .map(|_| Connection::open(&app.server().agents))
        .collect();
    waiters
        .iter_mut()
        .for_each(|waiter| waiter.0.get_mut().write_all(&wait.wire()).unwrap());
    until("all have come", || {
        app.metric("buffered_bytes{pool=\"requests\"}") >= Some(1000 * (24 << 10))
    });
    // Fetches take turns, so after this one all of those are waiting.
    app.agent(&format!("GET /_tillkeeper/calls/{id}"))
        .send()
        .ok();

    assert_has(
        &wait.send().is(429, "rate_limited"),
        "1000 requests that wait",
    );
    app.refund("o-2", 240)
        .header("prefer", "wait=60")
        .send()
        .held();
    app.refund("o-3", 5).by("other").send().ok();
    app.reject("lead", &id).ok();
    for waiter in &mut waiters {
        assert_eq!(
            Message::read(&mut waiter.0).unwrap().json["state"],
            "rejected"
        );
    }
}

#[test]
fn connections_that_hold_long_unfinished_headers_are_closed_before_the_rest() {
    let app = App::new().set("bounds.read_timeout", "80s").start();
    let read = app.agent("GET /shop/customers/c-1");
    let mut honest = Connection::open(&app.server().agents);
    honest.send(&read).ok();
    let start = format!("GET / HTTP/1.1\r\nx-pad: {}", "x".repeat(130_000));
    let mut hoarders: Vec<_> = (0..300)
        .map(|_| Connection::open(&app.server().agents))
        .collect();
    hoarders
        .iter_mut()
        .for_each(|hoarder| _ = hoarder.write(start.as_bytes()));
    let is_closed = |hoarder: &Connection| {
        let stream = hoarder.0.get_ref();
        stream.set_nonblocking(true).unwrap();
        !stream
            .peek(&mut [0])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    until("some are closed", || {
        hoarders.iter().filter(|one| is_closed(one)).count() >= 30
    });
    honest.send(&read).ok();
}
