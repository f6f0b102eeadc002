//! Every bound refuses, and honest calls go on meanwhile.

use crate::support::*;

#[test]
fn what_is_too_large_is_refused_by_name() {
    let bounds =
        json!({ "request_bytes": "4KiB", "header_bytes": "2KiB", "depth": 8, "list_items": 10 });
    let app = App::new().set("bounds", bounds).start();
    let with_note = |note: String| {
        app.agent("POST /shop/refunds")
            .json(format!(r#"{{"order_id":"o-1","amount":5,"note":{note}}}"#))
    };
    let long = format!("\"{}\"", "x".repeat(4096));
    for note in [
        long.clone(),
        "[".repeat(9) + &"]".repeat(9),
        json!(vec![0; 11]).to_string(),
    ] {
        with_note(note).send().is(413, "too_large");
    }
    app.refund("o-1", 5)
        .header("content-length", "999999999999")
        .send()
        .is(413, "too_large");
    let chunked = app.agent("POST /shop/refunds").bytes(
        "application/json",
        format!("1002\r\n{long}\r\n0\r\n\r\n").as_bytes(),
    );
    chunked
        .without("content-length")
        .header("transfer-encoding", "chunked")
        .send()
        .is(413, "too_large");
    app.refund("o-1", 5)
        .header("x-pad", &"x".repeat(2048))
        .send()
        .is(431, "too_large");
    app.agent(&format!("GET /shop/customers/{}", "x".repeat(2048)))
        .send()
        .is(431, "too_large");
    assert!(app.shop.books().received.is_empty());
    app.refund("o-1", 5).send().ok();
}

#[test]
fn slow_and_silent_clients_are_dropped_while_honest_calls_go_on() {
    let app = App::new().set("bounds.read_timeout", "2s").start();
    let whole = app.refund("o-slow", 5).wire();
    let starts = [
        &b""[..],
        b"PRI * HTTP/2.0\r\n\r\nSM",
        &whole[..30],
        &whole[..whole.len() - 1],
    ];
    let mut slow: Vec<_> = (0..60)
        .map(|n| {
            Connection::open(if n % 5 == 0 {
                &app.server().control
            } else {
                &app.server().agents
            })
        })
        .collect();
    for (connection, start) in slow.iter_mut().zip(starts.iter().cycle()) {
        connection.write(start);
    }
    app.refund("o-1", 5).send().ok();
    slow.iter_mut()
        .for_each(|connection| assert_lacks(&connection.rest(), "200 OK"));
    assert_eq!(app.shop.count(), 1);
}

#[test]
fn a_flood_from_one_agent_does_not_starve_another() {
    let app = App::new().set("agents.reader.rate", "5/h").start();
    let read = app.agent("GET /shop/customers/c-1");
    let replies = together(60, |n| {
        if n < 50 {
            read.clone().by("reader").send()
        } else {
            read.send().ok()
        }
    });
    assert_eq!(
        replies
            .iter()
            .filter(|reply| (reply.status, reply.code()) == (429, "rate_limited"))
            .count(),
        45
    );
    assert_eq!(app.shop.reads_of("/customers/c-1"), 15);
}

#[test]
fn calls_that_wait_for_a_slow_upstream_do_not_hold_up_the_agents_others() {
    let app = App::running();
    app.shop.next_writes(vec![Act::Stall; 80]);
    together(81, |n| match n {
        80 => {
            until("all have arrived", || app.shop.count() == 80);
            app.agent("GET /shop/customers/c-1").send().ok();
            app.shop.release();
        }
        _ => drop(app.refund(&format!("o-{n}"), 1).send().ok()),
    });
    assert_eq!(app.shop.books().paid.len(), 80);
}

#[test]
fn an_agent_has_only_so_many_holds() {
    let app = App::new()
        .set("bounds.open_holds", 3)
        .set("bounds.wait", "1s")
        .start();
    let replies = together(8, |n| {
        app.refund(&format!("o-{n}"), 240)
            .header("prefer", "wait=3600")
            .send()
    });
    assert_eq!(
        replies
            .iter()
            .filter(|reply| reply.code() == "rate_limited")
            .count(),
        5
    );
    app.reject(
        "lead",
        &replies
            .iter()
            .find(|reply| reply.status == 403)
            .unwrap()
            .id(),
    )
    .ok();
    app.refund("o-9", 240).send().held();
}

#[test]
fn a_page_of_large_calls_is_cut_short_and_goes_on() {
    let app = App::running();
    for amount in 101..108 {
        app.agent("POST /shop/refunds")
            .json(json!({ "order_id": "o-1", "amount": amount, "note": "x".repeat(1_000_000) }))
            .send()
            .held();
    }
    let first = app.agent("GET /_tillkeeper/calls").send();
    let second = app
        .agent(&format!(
            "GET /_tillkeeper/calls?after={}",
            first.json["next"].as_str().unwrap()
        ))
        .send();
    assert_eq!((first.data().len(), second.data().len()), (5, 2));
}
