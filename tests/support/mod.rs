//! Runs the real binary against a mock upstream, on a clock that the test sets.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod app;
pub mod database;
pub mod history;
pub mod http;
pub mod jwt;
pub mod shop;

use std::time::{Duration, Instant};

pub use app::*;
pub use http::*;
pub use serde_json::{Value as Json, json};
pub use shop::*;

/// Only a bound on a test that has gone wrong. No test passes by being quick.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `count` jobs at once.
pub fn together<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, job) = (&std::sync::Barrier::new(count), &job);
    std::thread::scope(|scope| {
        let spawn = |index| scope.spawn(move || (start.wait(), job(index)).1);
        (0..count)
            .map(spawn)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

#[track_caller]
pub fn assert_has(text: &(impl ToString + ?Sized), part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &(impl ToString + ?Sized), part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "`{part}` is in:\n{text}");
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

/// For a test that opens more connections than a usual soft limit allows.
pub fn allow_many_files() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit
        .current
        .max(Some(limit.maximum.unwrap_or(8192).min(8192)));
    setrlimit(Resource::Nofile, limit).unwrap();
}
