//! At the end of a history: finance takes a report, and an auditor an export.

use super::World;
use crate::{judge::Verdict, support::Json};

const REPORT: &str = "GET /v1/report?from=2025-01-01&to=2030-12-31&by=action";

impl World<'_> {
    /// Whatever was renamed, erased or upgraded, the report has the provider's sum for the calls that are known to be paid.
    pub(super) fn check_report(&mut self) -> Verdict {
        let mut paid_calls = Vec::new();
        for index in 0..self.calls.len() {
            if self.view(index)?["state"] == "succeeded" {
                paid_calls.push(self.calls[index].id.clone());
            }
        }
        let cents: i64 = paid_calls
            .iter()
            .map(|id| 100 * self.judge.dollars_paid(id))
            .sum();
        let report = self.as_admin(REPORT, None).ok().json;
        let cents_under = |figure: &str| {
            report["total"][figure]["amount"]["USD"]
                .as_i64()
                .unwrap_or(0)
        };
        let reported = cents_under("paid") + cents_under("reversed");
        if reported != cents || report["rows"].as_array().unwrap().len() > 1 {
            return Err(format!(
                "the report is wrong: the provider paid {cents}, and it has {report}"
            ));
        }
        Ok(())
    }

    pub(super) fn check_export(&mut self) -> Verdict {
        let replica = &self.replicas[0];
        let key = replica.run("audit keys").ok();
        replica.run("audit export export").ok();
        let output = replica.run(&format!(
            "audit verify export --signatures --json --key {key}"
        ));
        if output.status != 0 {
            return Err(format!("the export fails: {}", output.text));
        }
        let checked: Json = output.json();
        let count = checked["signatures"]["signed_as_required"]
            .as_u64()
            .unwrap();
        *self
            .tally
            .entry("signatures checked offline".into())
            .or_default() += count;
        Ok(())
    }
}
