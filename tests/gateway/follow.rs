//! `audit follow`.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::support::*;

fn indexes(lines: &str) -> Vec<u64> {
    let index = |line| {
        serde_json::from_str::<Json>(line).unwrap()["index"]
            .as_u64()
            .unwrap()
    };
    lines.lines().map(index).collect()
}

#[test]
fn it_goes_on_after_a_kill_of_either_side_with_no_gap() {
    let mut app = App::running();
    let mut shipped = Vec::new();
    for round in 0..3 {
        let mut command = app.command("audit follow --cursor shipped");
        let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
        app.restart();
        let ids = together(8, |number| {
            app.refund(&format!("o-{round}-{number}"), 10)
                .send()
                .ok()
                .id()
        });
        let mut is_killed = false;
        for line in lines.map(Result::unwrap) {
            assert_lacks(&line, "o-0-");
            shipped.extend(indexes(&line));
            if line.contains(&ids[0]) && !std::mem::replace(&mut is_killed, true) {
                follower.kill().unwrap();
            }
        }
        follower.wait().unwrap();
    }
    shipped.extend(indexes(
        &app.run("audit follow --cursor shipped --once").ok(),
    ));
    shipped.sort_unstable();
    shipped.dedup();
    assert_eq!(shipped, Vec::from_iter(0..app.events("").len() as u64));
    assert_eq!(app.run("audit follow --cursor shipped --once").ok(), "");
}

#[test]
fn it_has_details_only_when_asked_and_refuses_a_place_that_the_log_lacks() {
    let app = App::running();
    app.refund("o-private", 10).send().ok();
    assert_lacks(&app.run("audit follow --once").ok(), "o-private");
    assert_has(&app.run("audit follow --once --details").ok(), "o-private");
    assert_eq!(
        indexes(&app.run("audit follow --once --after 1").ok())[0],
        2
    );
    app.run("audit follow --once --after 900")
        .fails("none has the index 900");
    app.write("cursor", "\u{feff}1\r\n");
    assert_eq!(
        indexes(&app.run("audit follow --once --cursor cursor").ok())[0],
        2
    );
    app.write("cursor", "");
    app.run("audit follow --once --cursor cursor")
        .fails("must start with the index");
}

#[test]
fn it_stops_at_a_log_that_has_another_record_in_its_place() {
    let (first, second) = (App::running(), App::running());
    first.refund("o-1", 10).send().ok();
    first.run("audit follow --once --cursor cursor").ok();
    // As after a restore, once the log has grown past the cursor again.
    for order in ["o-2", "o-3"] {
        second.refund(order, 10).send().ok();
    }
    second.write("cursor", first.read("cursor"));
    let output = second.run("audit follow --once --cursor cursor");
    assert_eq!(output.stdout, "");
    output.fails("restored from a backup");
}
