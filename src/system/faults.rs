//! Hooks through which tests set the clock, give the worker its turns, crash the process and fail the store.
//! A release build has the empty versions.

/// What `serve` and `doctor` say of a build that has the hooks.
pub const WARNING: Option<&str> = if cfg!(debug_assertions) {
    Some(
        "this is a debug build: whoever sets its environment can set its clock and crash it, through hooks for tests. \
         For real money, install with `cargo install --locked --path .`, without `--debug`",
    )
} else {
    None
};

#[cfg(debug_assertions)]
pub use hooks::*;
#[cfg(not(debug_assertions))]
pub use none::*;

#[cfg(debug_assertions)]
mod hooks {
    use std::{
        env, fs,
        sync::{
            LazyLock,
            atomic::{AtomicU64, Ordering},
        },
    };

    static CLOCK_FILE: LazyLock<Option<String>> =
        LazyLock::new(|| env::var("TILLKEEPER_TEST_CLOCK").ok());
    static FAULT_FILE: LazyLock<Option<String>> =
        LazyLock::new(|| env::var("TILLKEEPER_TEST_FAULT").ok());
    static STEPS: AtomicU64 = AtomicU64::new(0);

    /// The time that a test has set, in milliseconds since the epoch, and the steady clock's if it sets that too.
    pub fn test_clocks() -> Option<(i64, Option<i64>)> {
        let text = fs::read_to_string(CLOCK_FILE.as_ref()?).ok()?;
        let mut numbers = text.split_whitespace().map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next().flatten()))
    }

    /// The socket on which a test asks for each of the worker's turns, so that a history repeats exactly.
    pub fn turn_socket() -> Option<String> {
        env::var("TILLKEEPER_TEST_TURNS").ok()
    }

    /// How many calls a page of a recount has. With a small number, a short history has long counts too.
    pub fn recount_calls() -> Option<i64> {
        env::var("TILLKEEPER_TEST_RECOUNT_CALLS").ok()?.parse().ok()
    }

    /// Whether the fault file reads `full`, which stands for a disk with no room.
    pub fn is_disk_full() -> bool {
        let order = FAULT_FILE.as_ref().map(fs::read_to_string);
        matches!(order, Some(Ok(order)) if order == "full")
    }

    /// Marks a step between a call's arrival and its last record. While the fault file reads
    /// `crash N` or `fail N`, steps are counted, and the Nth aborts the process or returns true.
    /// The file is then rewritten with the step's name, so that the test knows what it hit.
    pub fn step(name: &str) -> bool {
        let Some(file) = FAULT_FILE.as_ref() else {
            return false;
        };
        let order = fs::read_to_string(file).unwrap_or_default();
        let Some((kind @ ("crash" | "fail"), nth)) = order.split_once(' ') else {
            return false;
        };
        if kind == "fail" && !name.starts_with("store.") {
            return false;
        }
        let count = STEPS.fetch_add(1, Ordering::SeqCst) + 1;
        if nth.parse() != Ok(count) {
            return false;
        }
        STEPS.store(0, Ordering::SeqCst);
        fs::write(file, format!("hit {name}")).ok();
        if kind == "crash" {
            std::process::abort();
        }
        true
    }
}

#[cfg(not(debug_assertions))]
mod none {
    pub fn test_clocks() -> Option<(i64, Option<i64>)> {
        None
    }

    pub fn turn_socket() -> Option<String> {
        None
    }

    pub fn recount_calls() -> Option<i64> {
        None
    }

    pub fn is_disk_full() -> bool {
        false
    }

    pub fn step(_name: &str) -> bool {
        false
    }
}
