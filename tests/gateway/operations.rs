//! Running it: `doctor`, secrets from outside, logs, the egress proxy, and what goes wrong at start-up.

use std::{
    io::{self, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use crate::support::*;

#[test]
fn doctor_names_each_failure_with_its_fix_and_sends_nothing() {
    let app = App::running();
    app.run("doctor").fails("chmod 600");
    let mut app = app.with_private_key_file();
    assert_has(&app.run("doctor").ok(), "commits reach the disk");
    app.admin("freezes", json!({})).ok();
    assert_has(&app.run("doctor").ok(), "writes are frozen");

    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    app.kill();
    app.change(
        "upstreams.down.url",
        format!("http://{}", closed.local_addr().unwrap()),
    );
    app.change("upstreams.shop.auth.bearer", "other-key");
    app.advance(-HOUR);
    let text = app.run("doctor").fails("4 checks failed");
    for fix in [
        "tillkeeper secret set other-key",
        "check its address",
        "run NTP",
    ] {
        assert_has(&text, fix);
    }
    assert!(app.shop.books().received.is_empty());
}

#[test]
fn a_port_in_use_or_an_unwritable_folder_gives_one_clear_message() {
    let mut app = App::new();
    app.change(
        "listen.agents",
        app.shop.url.trim_start_matches("http://").to_owned(),
    );
    assert_eq!(
        app.run("serve")
            .fails("change `listen.agents`")
            .lines()
            .count(),
        1
    );
    app.change("store", "sqlite://../policies/base.yaml/tillkeeper.db");
    assert_eq!(
        app.run("serve")
            .fails("check the folder and its permissions")
            .lines()
            .count(),
        1
    );
}

#[test]
fn secrets_come_from_files_and_the_environment_and_logs_are_json() {
    let sources = json!({ "file-key": { "file": "key.txt" }, "env-key": { "env": "OTHER_KEY" } });
    let mut app = App::new().set("secrets", sources).set(
        "upstreams.shop.auth",
        json!({ "headers": { "a": "file-key", "b": "env-key" } }),
    );
    let mut serve = app.command("serve");
    serve
        .env("OTHER_KEY", "from-the-environment")
        .env("TILLKEEPER_LOG_FORMAT", "json");
    app.serve_by(serve);
    app.refund("o-1", 5).send().is(503, "unavailable");
    assert_has(&app.log(), "put it in config/key.txt");
    Output::of(&mut app.command("secret set file-key"), "x").fails("comes from outside");

    app.write("config/key.txt", "from-a-file\r\n");
    until("it is read", || {
        app.log().contains("loaded the changed secrets")
    });
    let id = app.refund("o-1", 5).send().ok().id();
    assert_eq!(
        ["a", "b"].map(|name| app.shop.writes()[0].header(name).map(String::from).unwrap()),
        ["from-a-file", "from-the-environment"]
    );
    let lines: Vec<Json> = app
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let events: Vec<_> = lines
        .iter()
        .filter(|line| line["call"] == id)
        .map(|line| &line["message"])
        .collect();
    assert_eq!(events, ["call.executing", "call.succeeded"]);
}

#[test]
fn a_proxy_is_used_only_when_it_is_set() {
    let (proxy, (tell, told)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", proxy.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let line = Message::read(&mut BufReader::new(&client)).unwrap().line;
            let server = TcpStream::connect(line.strip_prefix("CONNECT ").unwrap()).unwrap();
            tell.send(line).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let mut app = App::running();
    for (egress, tunnels) in [
        (json!(null), 0),
        (json!({ "proxy": url, "except": "127.0.0.1" }), 0),
        (json!({ "proxy": url }), 1),
    ] {
        app.change("egress", egress);
        app.kill();
        let mut serve = app.command("serve");
        serve.env("HTTP_PROXY", &url).env("http_proxy", &url);
        app.serve_by(serve);
        app.agent("GET /shop/customers/c-1").send().ok();
        assert_eq!(told.try_iter().count(), tunnels);
    }
}

#[test]
fn serve_and_doctor_warn_of_a_build_that_obeys_the_test_hooks() {
    let app = App::running();
    assert_has(&app.log(), "this is a debug build");
    assert_has(&app.run("doctor").text, "warning: this is a debug build");
    assert_has(
        &serde_json::from_str::<Json>(&app.run("doctor --json").stdout).unwrap()["warnings"],
        "without `--debug`",
    );
}
