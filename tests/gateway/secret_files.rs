//! Secrets that come from files, and what is said of a file that cannot be used.

use crate::support::*;

const LARGEST: usize = 64 << 10;

/// A gateway whose key for the shop comes from `config/key.txt`.
fn with_key_in_a_file() -> App {
    App::new()
        .set("secrets", json!({ "file-key": { "file": "key.txt" } }))
        .set("upstreams.shop.auth", json!({ "bearer": "file-key" }))
}

#[test]
fn a_file_that_is_too_large_gives_no_secret_rather_than_part_of_one() {
    let app = with_key_in_a_file();
    app.write("config/key.txt", "k".repeat(LARGEST + 1));
    let app = app.start();
    app.refund("o-1", 5).send().is(503, "unavailable");
    assert_eq!(app.shop.count(), 0);
    assert_has(&app.log(), "config/key.txt is larger than 64 KiB");
}

#[test]
fn a_file_of_exactly_the_largest_size_gives_a_secret() {
    let app = with_key_in_a_file();
    app.write("config/key.txt", "k".repeat(LARGEST));
    let app = app.start();
    let report = app.run("doctor").text;
    let line = report.lines().find(|line| line.contains("secret file-key"));
    assert_has(line.unwrap(), "it is set");
}

#[test]
fn doctor_says_what_is_wrong_with_a_file() {
    let app = with_key_in_a_file().start();
    app.run("doctor").fails("put it in config/key.txt");

    app.write("config/key.txt", b"\xff\xfek\0e\0y\0");
    app.run("doctor").fails("config/key.txt is not UTF-8");

    // The bound falls inside a character, which must not be blamed on the encoding.
    app.write("config/key.txt", "é".repeat(LARGEST));
    app.run("doctor")
        .fails("config/key.txt is larger than 64 KiB");

    // A folder cannot be read even by root, unlike a file without permissions.
    std::fs::remove_file(app.path("config/key.txt")).unwrap();
    std::fs::create_dir(app.path("config/key.txt")).unwrap();
    app.run("doctor").fails("config/key.txt cannot be read");
}
