//! Calls as CSV, for finance. Reads are left out.

use std::io::Write;

use crate::{
    domain::{
        books::{Date, Figure},
        calendar::Zone,
        call::{Call, Signature},
        money::Amount,
        redact::mask_cards,
    },
    gateway::csv_file,
    policy::config::Directory,
};

/// A file that is being written.
pub struct CallsCsv<'a, W: Write> {
    pub writer: csv::Writer<W>,
    /// For the column `day`.
    zone: Zone,
    directory: &'a Directory,
}

impl<'a, W: Write> CallsCsv<'a, W> {
    pub fn start(output: W, zone: Zone, directory: &'a Directory) -> csv::Result<Self> {
        Ok(Self {
            writer: csv_file::start(output, COLUMNS.map(|(heading, _)| heading))?,
            zone,
            directory,
        })
    }

    /// Returns whether the call got a row. What it does not have is empty.
    pub fn add(&mut self, call: &Call) -> csv::Result<bool> {
        if call.inputs.read {
            return Ok(false);
        }
        let row = Row {
            call,
            zone: self.zone,
            directory: self.directory,
        };
        let cells = COLUMNS.map(|(_, read)| csv_file::as_text(&read(&row).unwrap_or_default()));
        self.writer.write_record(cells)?;
        Ok(true)
    }
}

struct Row<'a> {
    call: &'a Call,
    zone: Zone,
    directory: &'a Directory,
}

/// A heading, and how to read the cell below it.
type Column = (&'static str, fn(&Row<'_>) -> Option<String>);

/// Programs may read these by place, so a new one goes last.
const COLUMNS: [Column; 26] = [
    ("call", |row| Some(row.call.id.to_string())),
    ("created_at", |row| {
        Some(row.call.inputs.created_at.to_string())
    }),
    ("ended_at", |row| Some(row.call.ended_at?.to_string())),
    ("state", |row| Some(row.call.state().to_string())),
    ("settlement", |row| Some(row.call.settlement?.name().into())),
    ("amount", |row| row.call.amount().map(number)),
    ("currency", |row| {
        Some(row.call.amount()?.exact()?.currency.code().into())
    }),
    ("action", |row| Some(row.call.inputs.action.clone())),
    ("tool", |row| Some(row.call.inputs.tool.clone())),
    ("upstream", |row| Some(row.call.inputs.upstream.clone())),
    ("agent", |row| Some(row.call.inputs.agent.clone())),
    ("subject", |row| row.without_cards(&row.call.inputs.subject)),
    ("customer", |row| {
        row.without_cards(&row.call.inputs.customer)
    }),
    ("reference", |row| row.call.inputs.reference.clone()),
    ("effect", |row| Some(row.call.verdict.effect.to_string())),
    ("rules", |row| Some(row.call.rules().join(" "))),
    ("signed_by", |row| row.signed_by()),
    ("upstream_key", |row| row.call.upstream_key.clone()),
    ("provider_id", |row| row.call.provider_id.clone()),
    ("day", |row| {
        Some(Date::at(row.call.booked_at(), row.zone).to_string())
    }),
    ("timezone", |row| Some(row.zone.to_string())),
    ("figure", |row| {
        Some(row.call.postings().first()?.figure.to_string())
    }),
    ("paid", |row| row.posted_under(Figure::Paid)),
    ("reversed", |row| row.posted_under(Figure::Reversed)),
    ("unknown", |row| row.posted_under(Figure::Unknown)),
    ("disputed", |row| row.posted_under(Figure::Disputed)),
];

/// The figure alone, so that a spreadsheet can sum it.
fn number(amount: Amount) -> String {
    match amount {
        Amount::Exact(money) => money.currency.number(money.minor.into()),
        Amount::Unknown => "unknown".into(),
    }
}

impl Row<'_> {
    fn posted_under(&self, figure: Figure) -> Option<String> {
        let postings = self.call.postings();
        let own = postings
            .iter()
            .find(|posting| figure.parts().contains(&posting.figure));
        own?.amount.map(number)
    }

    /// Those who counted when it was sent. If it has not been, those who still have a role for it.
    fn signed_by(&self) -> Option<String> {
        let hold = self.call.hold.as_ref()?;
        if self.call.sending.first_at.is_some() {
            return Some(self.call.signers_at_sending().join(" "));
        }
        let has_a_role = |given: &Signature| {
            let (person, groups) = match &given.on_behalf_of {
                Some(giver) => (giver, &[][..]),
                None => (&given.person, &given.groups[..]),
            };
            let mut roles = hold.roles().into_iter();
            roles.any(|role| self.directory.has_role(person, groups, role))
        };
        // Someone may have signed for two rules' stages.
        let mut people = Vec::new();
        for signature in hold.signatures.iter().filter(|given| has_a_role(given)) {
            if !people.contains(&signature.person) {
                people.push(signature.person.clone());
            }
        }
        Some(people.join(" "))
    }

    fn without_cards(&self, text: &Option<String>) -> Option<String> {
        Some(mask_cards(text.as_ref()?, &self.call.inputs.not_cards))
    }
}
