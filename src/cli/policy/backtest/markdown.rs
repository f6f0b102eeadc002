//! A backtest's report for a pull request. It has only totals, ids and names from the files, and nothing of any one call.

use super::Report;
use crate::{
    cli::output::count,
    policy::simulate::backtest::{Example, Tally},
};

/// A comment on a pull request has a bound on its length.
const MAX_IDS: usize = 20;

pub(super) fn describe(report: &Report) -> String {
    let found = &report.findings;
    let mut text = format!(
        "### Backtest\n\nReplayed {}; {} would get the same verdict. Holds: {} before, {} after.\n",
        count(found.calls, "call"),
        found.unchanged,
        found.holds_before,
        found.holds_after
    );
    let of_provider = report.provider.iter().flat_map(|notes| notes.sentences());
    for sentence in found.remarks().into_iter().chain(of_provider) {
        text += &format!("\n{sentence}\n");
    }

    let changes = [
        ("**More paid unreviewed**", &found.paid_unreviewed),
        ("… of which people had rejected", &found.of_which_rejected),
        ("… of which policy had denied", &found.of_which_denied),
        ("More paid after review", &found.paid_after_review),
        ("Newly held", &found.newly_held),
        ("Newly denied", &found.newly_denied),
        ("… of which the provider had paid", &found.of_which_paid),
    ];
    let changes = changes.into_iter().filter(|(_, tally)| tally.calls > 0);
    text += &table(
        ["Change", "Calls", "Money"],
        changes.map(|(what, tally)| row(what.into(), tally)),
    );
    let by_rule = found.by_rule.iter();
    text += &table(
        ["Newly held or denied by", "Calls", "Money"],
        by_rule.map(|(name, tally)| row(format!("`{name}`"), tally)),
    );
    let unknown = found.cannot_tell.iter();
    text += &table(
        ["Cannot tell, since", "Calls"],
        unknown.map(|(why, calls)| [plain(why), calls.to_string()]),
    );

    let exposure = report
        .exposure
        .rows
        .iter()
        .map(|[action, span, before, after]| {
            let after = if before == after || report.exposure.before.is_none() {
                after.clone()
            } else {
                format!("**{after}**")
            };
            [format!("`{action}`"), span.clone(), before.clone(), after]
        });
    text += &table(
        [
            "Exposure: the most with nobody asked",
            "For",
            "Before",
            "After",
        ],
        exposure,
    );

    if report.exposure.before.is_some() && !report.exposure.rows.is_empty() {
        text += "\nBoth columns have today's agents and upstreams: only the policy differs.\n";
    }
    for sentence in &report.exposure.observations {
        text += &format!("\n**{sentence}.**\n");
    }

    if !found.examples.is_empty() {
        text += &format!("\nThe first that change: {}.\n", ids(&found.examples));
    }
    if found.waiting_affected > 0 {
        let calls = count(found.waiting_affected, "call");
        text += &format!(
            "\nThe change affects {calls} now waiting: {}.\n",
            ids(&found.waiting)
        );
    }
    text
}

fn row(what: String, tally: &Tally) -> [String; 3] {
    [what, tally.calls.to_string(), tally.amount.to_string()]
}

/// Nothing if there are no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let lines: String = rows
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect();
    if lines.is_empty() {
        return lines;
    }
    format!(
        "\n| {} |\n|{}\n{lines}",
        header.join(" | "),
        "---|".repeat(N)
    )
}

fn ids(examples: &[Example]) -> String {
    let ids = examples
        .iter()
        .take(MAX_IDS)
        .map(|example| format!("`{}`", plain(&example.id())));
    let more = if examples.len() > MAX_IDS {
        ", …"
    } else {
        ""
    };
    Vec::from_iter(ids).join(", ") + more
}

/// Text from an export or a provider, with nothing that could end a cell, start a link or mention someone.
fn plain(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " `_-.,:/'".contains(c);
    text.chars()
        .map(|c| if is_plain(c) { c } else { '?' })
        .collect()
}
