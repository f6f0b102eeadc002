//! Keeps what `reconcile` has found, and what people have said of it.

use super::{
    Store, StoreError,
    sql::{Conditions, OnConflict, Row, Statement, params},
    tables::FindingRow,
    vault::Vault,
};
use crate::domain::{
    audit::Record,
    books::{Acknowledgement, Days, StoredFinding, slot_of},
    call::CallId,
    money::Amount,
    seal::{Purpose, Sealed},
    search,
};
use crate::policy::admit::ReadSet;

const CHANGED_AT_ONCE: usize = 100;
/// A banner's count stops here.
const MAX_COUNTED: i64 = 10_000;

/// Which findings a list has. It is newest first.
#[derive(Clone, Default)]
pub struct FindingFilter {
    pub merchant_ids: Option<Vec<String>>,
    /// The finding's own id, the provider's, or its call's.
    pub find: Option<String>,
    pub days: Option<Days>,
    pub is_open: bool,
    pub is_paid_outside: bool,
    /// The id of the last finding on the page before.
    pub after: Option<String>,
    pub limit: usize,
}

fn acknowledgement_place(id: &str) -> String {
    format!("{id} acknowledged")
}

fn open(row: &Row, vault: &Vault) -> Result<StoredFinding, StoreError> {
    let id: String = row.get(0)?;
    let mut stored: StoredFinding = vault.open_json(Purpose::Finding, &id, &row.sealed(1)?)?;
    stored.acknowledged = match row.get::<Option<Vec<u8>>>(2)? {
        Some(sealed) => {
            let place = acknowledgement_place(&id);
            Some(vault.open_json(Purpose::Finding, &place, &Sealed(sealed))?)
        }
        None => None,
    };
    Ok(stored)
}

fn row(stored: &StoredFinding, merchant_id: &str, vault: &Vault) -> FindingRow {
    let finding = &stored.finding;
    let outside = match finding.amount {
        _ if !finding.paid_outside => None,
        Some(Amount::Exact(money)) => Some((money.currency.code(), money.minor)),
        _ => Some((super::postings::UNKNOWN_AMOUNT, 0)),
    };
    let provider_id = finding.provider_id.as_ref();
    FindingRow {
        id: stored.id.clone(),
        merchant: merchant_id.into(),
        slot: slot_of(stored.time()),
        term: provider_id.map(|id| search::term(&vault.tagger, id)),
        call_id: finding.call,
        currency: outside.map(|(currency, _)| currency),
        minor: outside.map(|(_, minor)| minor),
        sealed: vault.seal_json(Purpose::Finding, &stored.id, stored),
        acknowledgement: None,
    }
}

impl Store {
    /// A page of findings, and where the next one starts.
    pub async fn findings(
        &self,
        filter: &FindingFilter,
    ) -> Result<(Vec<StoredFinding>, Option<String>), StoreError> {
        self.require_books()?;
        let vault = self.vault();
        let mut all = Conditions::default();
        if let Some(ids) = &filter.merchant_ids {
            all.add_one_of("merchant", ids);
        }
        if let Some(text) = &filter.find {
            let word = search::normalise(text);
            let call = word.parse::<CallId>().ok();
            let values = params![word, search::term(&vault.tagger, text), call];
            all.add("(id = ? OR term = ? OR call_id = ?)", values);
        }
        if let Some(slots) = filter.days.map(Days::slots) {
            all.add("slot >= ? AND slot < ?", params![slots.start, slots.end]);
        }
        if filter.is_open {
            all.add("acknowledgement IS NULL", Vec::new());
        }
        if filter.is_paid_outside {
            all.add("minor IS NOT NULL", Vec::new());
        }
        let beyond = "(slot, id) < (SELECT slot, id FROM findings WHERE id = ?)";
        all.add_if(beyond, filter.after.as_deref());
        let sql = format!(
            "SELECT id, sealed, acknowledgement FROM findings WHERE {} ORDER BY slot DESC, id DESC LIMIT {}",
            all.to_sql(),
            filter.limit + 1
        );
        let rows = self.read(&sql, all.params).await?;
        let page = rows.iter().take(filter.limit).map(|row| open(row, &vault));
        let page: Vec<_> = page.collect::<Result<_, _>>()?;
        let next = match page.last() {
            Some(last) if rows.len() > filter.limit => Some(last.id.clone()),
            _ => None,
        };
        Ok((page, next))
    }

    /// How many findings nobody has acknowledged.
    pub async fn open_findings(&self) -> Result<i64, StoreError> {
        let sql = "SELECT count(*) FROM (SELECT 1 FROM findings WHERE acknowledgement IS NULL LIMIT ?) open_ones";
        self.count(sql, params![MAX_COUNTED]).await
    }

    /// Keeps these findings, with any acknowledgement that they have had, and drops those with the ids in `cleared`.
    pub async fn save_findings(
        &self,
        merchant_id: &str,
        findings: &[StoredFinding],
        cleared: &[String],
    ) -> Result<(), StoreError> {
        let vault = self.vault();
        let keep_acknowledgement = OnConflict::UpdateExcept(&["acknowledgement"]);
        let saves = findings
            .iter()
            .map(|one| Statement::insert(row(one, merchant_id, &vault), keep_acknowledgement));
        let deletes = cleared
            .iter()
            .map(|id| Statement::new("DELETE FROM findings WHERE id = ?", params![id.as_str()]));
        let statements: Vec<_> = saves.chain(deletes).collect();
        for some in statements.chunks(CHANGED_AT_ONCE) {
            let some = some.to_vec();
            self.write(|transaction| transaction.statements.extend(some))
                .await?;
        }
        Ok(())
    }

    /// `record` is committed with it. An earlier acknowledgement stays as it is.
    pub async fn acknowledge_finding(
        &self,
        id: &str,
        acknowledgement: &Acknowledgement,
        record: Record,
    ) -> Result<(), StoreError> {
        let place = acknowledgement_place(id);
        let sealed = self
            .vault()
            .seal_json(Purpose::Finding, &place, acknowledgement);
        let sql = "UPDATE findings SET acknowledgement = ? WHERE id = ? AND acknowledgement IS NULL RETURNING 1";
        let query = Some(Statement::new(sql, params![sealed, id]));
        let run = |transaction: &mut super::Transaction| {
            let changed = transaction.returned.pop_front();
            if changed.is_some_and(|rows| !rows.is_empty()) {
                transaction.set.record(record);
            }
        };
        self.submit(ReadSet::default(), query, run)
            .await
            .committed()
    }
}
