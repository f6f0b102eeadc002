//! `audit verify --signatures`.

use std::path::Path;

use serde::Serialize;

use crate::{
    cli::{Context, Done, output::count},
    domain::audit::{
        export::POLICIES,
        verify::{Records, Report, read_text},
    },
    policy::signature_check::{Checked, SignatureCheck},
};

#[derive(Serialize)]
struct Both<'a> {
    #[serde(flatten)]
    report: &'a Report,
    signatures: &'a Checked,
}

/// The export has been verified, with every policy and configuration that its records name. `text` says so.
pub fn check(context: &Context, folder: &Path, report: &Report, mut text: String) -> Done {
    let read = |hash: &str| read_text(&folder.join(POLICIES).join(format!("{hash}.json"))).ok();
    let mut check = SignatureCheck::new(&read, report.pruned > 0);
    let mut records = Records::open(folder)?;
    while let Some(record) = records.next_record()? {
        check.add(record.line, record.details.as_deref());
    }
    let checked = check.finish();

    text += &format!(
        "\n{} had the signatures that were required, from people who had the roles. Policy allowed {} with nobody asked.",
        count(checked.signed_as_required, "held call"),
        count(checked.sent_automatically, "call"),
    );
    if checked.unchecked > 0 {
        text += &format!(
            "\n{} could not be checked: the first release signed or sent them, or their earlier records were pruned.",
            count(checked.unchecked, "held call")
        );
    }
    for fault in &checked.faults {
        text += &format!("\n{}: {}.", fault.call, fault.problem);
    }
    let both = Both {
        report,
        signatures: &checked,
    };
    context.show(&both, text)?;
    if checked.faulty > 0 {
        return Err(format!("{} lacked a signature", count(checked.faulty, "call")).into());
    }
    Ok(())
}
