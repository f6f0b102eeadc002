//! Reads calls, without the writer's lock.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{
    CallFilter, Store, StoreError, load, search,
    sql::{Conditions, Param, Row, one_of, params},
};
use crate::{
    domain::{
        call::{Call, CallId, Request, Tag, Tags},
        redact::Redacted,
        seal::{Purpose, Sealed},
        search::{normalise, terms_of_typed},
    },
    policy::admit::GlobalState,
    system::metrics::StoreGauges,
};

/// How many calls a list finds by a subject or a customer that is not their first.
const MAX_TAGGED_LATER: i64 = 1000;

impl Store {
    pub async fn call(&self, id: CallId) -> Result<Option<Arc<Call>>, StoreError> {
        let Some(row) = self
            .read_one("SELECT id, sealed FROM calls WHERE id = ?", params![id])
            .await?
        else {
            return Ok(None);
        };
        if let Ok(call) = load::call(&row, &self.vault()) {
            return Ok(Some(call));
        }
        // It may be sealed under a key that this process has not read yet.
        self.check().await?;
        load::call(&row, &self.vault()).map(Some)
    }

    /// The call once `done` holds, or as it stands at the deadline.
    pub async fn wait_for(
        &self,
        id: CallId,
        deadline: Instant,
        done: impl Fn(&Call) -> bool,
    ) -> Result<Option<Arc<Call>>, StoreError> {
        let mut watch = self.shared.watchers.watch(id);
        loop {
            let call = self.call(id).await?;
            if Instant::now() >= deadline || call.as_deref().is_none_or(&done) {
                return Ok(call);
            }
            drop(call);
            watch.changed(deadline).await;
        }
    }

    /// A page of calls, and where the next one starts. One damaged row must not hide the rest of the queue.
    pub async fn calls(
        &self,
        filter: &CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), StoreError> {
        let (rows, next) = self.page(filter).await?;
        let vault = self.vault();
        let mut calls = Vec::new();
        for row in &rows {
            match load::call(row, &vault) {
                Ok(call) if filter.state.is_none_or(|state| call.state() == state) => {
                    calls.push(call)
                }
                // Its plain column was edited.
                Ok(_) => {}
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok((calls, next))
    }

    /// The same for a report, which must not leave a call out.
    pub async fn every_call(
        &self,
        filter: &CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), StoreError> {
        let (rows, next) = self.page(filter).await?;
        let vault = self.vault();
        let calls = rows.iter().map(|row| load::call(row, &vault));
        Ok((calls.collect::<Result<_, _>>()?, next))
    }

    /// How many calls fit. It counts to one more than the filter's limit, and no further.
    pub async fn count_calls(&self, filter: &CallFilter) -> Result<usize, StoreError> {
        let (sql, params) = self.query(filter, "1").await?;
        let rows = self
            .read(&format!("SELECT count(*) FROM ({sql}) fitting"), params)
            .await?;
        let row = rows
            .first()
            .ok_or_else(|| StoreError::Damaged("a count".into()))?;
        Ok(row.get::<i64>(0)?.unsigned_abs() as usize)
    }

    async fn query(
        &self,
        filter: &CallFilter,
        columns: &str,
    ) -> Result<(String, Vec<Param>), StoreError> {
        let of_calls = self
            .conditions_on_calls(filter, filter.number_column())
            .await?;
        let mut numbers = None;
        if filter.uses_books() && !filter.needs_calls() {
            numbers = Some(self.numbers_in_totals(filter).await?);
        }
        Ok(filter.list_sql(columns, of_calls, numbers))
    }

    /// What a filter asks that only `calls`, called `c`, and the search index can tell. `number` names the column
    /// that has the call's number.
    pub(super) async fn conditions_on_calls(
        &self,
        filter: &CallFilter,
        number: &str,
    ) -> Result<Conditions, StoreError> {
        if filter.uses_books() || filter.find.is_some() {
            self.require_books()?;
        }
        let tagger = &self.vault().tagger;
        let mut all = Conditions::default();
        all.add_if("c.agent = ?", filter.agent.as_deref());
        if let Some(subject) = &filter.subject {
            let tag = Tags::subject(tagger, subject);
            all.add_all(self.has_tag("c.subject_tag", tag).await?);
        }
        if let Some(customer) = &filter.customer {
            let tag = Tags::customer(tagger, customer);
            all.add_all(self.has_tag("c.customer_tag", tag).await?);
        }
        if let Some(reference) = &filter.reference {
            let tag = Tags::reference(tagger, reference);
            all.add("c.reference_tag = ?", params![tag.index()]);
        }
        if let Some(text) = &filter.find {
            match normalise(text).parse::<CallId>() {
                Ok(id) => all.add("c.id = ?", params![id]),
                Err(_) => all.add_all(search::has_call_term(number, terms_of_typed(tagger, text))),
            }
        }
        all.add_if("c.created_at >= ?", filter.since);
        all.add_if("c.created_at < ?", filter.until);
        Ok(all)
    }

    async fn page(&self, filter: &CallFilter) -> Result<(Vec<Row>, Option<i64>), StoreError> {
        let (sql, params) = self.query(filter, "c.id, c.sealed, c.number").await?;
        let (mut rows, was_cut) = self.shared.database.page(&sql, params).await?;
        let has_more = was_cut || rows.len() > filter.limit;
        rows.truncate(filter.limit);
        let next = match rows.last() {
            Some(last) if has_more => Some(last.get(2)?),
            _ => None,
        };
        Ok((rows, next))
    }

    /// Holds for the calls with this tag in their column, and for the latest that have it beside another.
    async fn has_tag(&self, column: &str, tag: Tag) -> Result<Conditions, StoreError> {
        let mut any = Conditions::default();
        any.add(format!("{column} = ?"), params![tag.index()]);
        if self.shared.is_upgraded {
            let sql = "SELECT number FROM call_tags WHERE tag = ? ORDER BY number DESC LIMIT ?";
            let mut numbers = Vec::new();
            for row in self
                .read(sql, params![tag.index(), MAX_TAGGED_LATER])
                .await?
            {
                numbers.push(row.get::<i64>(0)?.to_string());
            }
            if !numbers.is_empty() {
                any.add(format!("c.number IN ({})", numbers.join(",")), Vec::new());
            }
        }
        Ok(any.any())
    }

    /// The call that an upstream knows by this id, or, if its outcome is in doubt, by this idempotency key.
    pub async fn call_named(
        &self,
        upstream_id: &str,
        name: &str,
    ) -> Result<Option<Arc<Call>>, StoreError> {
        let vault = self.vault();
        let tag = Tags::provider(&vault.tagger, upstream_id, name).index();
        let rows = self
            .read(
                "SELECT id, sealed FROM calls WHERE provider_tag = ? LIMIT 8",
                params![tag],
            )
            .await?;
        let calls: Vec<_> = rows
            .iter()
            .map(|row| load::call(row, &vault))
            .collect::<Result<_, _>>()?;
        let is_named = |call: &Call| {
            call.provider_id.as_deref().or(call.upstream_key.as_deref()) == Some(name)
        };
        Ok(calls
            .into_iter()
            .find(|call| call.inputs.upstream_id() == upstream_id && is_named(call)))
    }

    /// The bytes that a call sends. `None` once they have been erased.
    pub async fn request(&self, call: &Call) -> Result<Option<Request>, StoreError> {
        let Some(sealed) = self.sealed_part("requests", call).await? else {
            return Ok(None);
        };
        self.vault()
            .open_compact(Purpose::Request, &call.id.to_string(), &sealed)
            .map(Some)
    }

    /// The requests of a page of calls. One that is damaged is left out, so that it does not hide the rest.
    pub async fn requests(
        &self,
        calls: &[Arc<Call>],
    ) -> Result<BTreeMap<CallId, Request>, StoreError> {
        let mut requests = BTreeMap::new();
        let Some((marks, numbers)) = one_of(calls.iter().map(|call| call.number)) else {
            return Ok(requests);
        };
        let vault = self.vault();
        for row in self
            .read(
                &format!("SELECT number, sealed FROM requests WHERE number IN ({marks})"),
                numbers,
            )
            .await?
        {
            let number: i64 = row.get(0)?;
            let Some(call) = calls.iter().find(|call| call.number == number) else {
                continue;
            };
            match row.sealed(1).and_then(|sealed| {
                vault.open_compact(Purpose::Request, &call.id.to_string(), &sealed)
            }) {
                Ok(request) => {
                    requests.insert(call.id, request);
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok(requests)
    }

    /// The size of the reply that a call got, if one is stored and still stands.
    pub async fn result_bytes(&self, call: &Call) -> Result<Option<usize>, StoreError> {
        if call.sending.status.is_none() {
            return Ok(None);
        }
        let sql = "SELECT CAST(length(sealed) AS BIGINT) FROM results WHERE number = ?";
        let row = self.read_one(sql, params![call.number]).await?;
        let bytes = row.map(|row| row.get::<i64>(0)).transpose()?;
        Ok(bytes.map(|bytes| bytes.unsigned_abs() as usize))
    }

    /// That reply. Ask for its size first, and make room for it.
    pub async fn result(&self, call: &Call) -> Result<Option<Redacted>, StoreError> {
        let Some(sealed) = self.sealed_part("results", call).await? else {
            return Ok(None);
        };
        self.open_result(&call.id.to_string(), &sealed).map(Some)
    }

    /// A page of stored replies from this call's number on, each with its call's id and number.
    pub async fn results_after(
        &self,
        number: i64,
    ) -> Result<Vec<(CallId, i64, Redacted)>, StoreError> {
        let sql = "SELECT c.id, r.sealed, r.number FROM results r CROSS JOIN calls c \
                   WHERE c.number = r.number AND r.number > ? ORDER BY r.number LIMIT 500";
        let (rows, _) = self.shared.database.page(sql, params![number]).await?;
        let mut results = Vec::new();
        for row in rows {
            let id: String = row.get(0)?;
            let reply = self.open_result(&id, &row.sealed(1)?)?;
            let call = id
                .parse()
                .map_err(|_| StoreError::Damaged(format!("the result of {id}")))?;
            results.push((call, row.get(2)?, reply));
        }
        Ok(results)
    }

    async fn sealed_part(&self, table: &str, call: &Call) -> Result<Option<Sealed>, StoreError> {
        let sql = format!("SELECT sealed FROM {table} WHERE number = ?");
        self.read_one(&sql, params![call.number])
            .await?
            .map(|row| row.sealed(0))
            .transpose()
    }

    pub async fn gauges(&self) -> Result<StoreGauges, StoreError> {
        const QUEUED: &str = "SELECT count(*) FROM (SELECT 1 FROM queue LIMIT 100000) queued_calls";
        let global = self.global().await?;
        let sql = "SELECT count(*) FROM (SELECT 1 FROM calls WHERE state = 'outcome_unknown' AND state <> 'succeeded' LIMIT 100000) unknown_calls";
        Ok(StoreGauges {
            waiting: global.holds.values().map(|holds| i64::from(*holds)).sum(),
            unknown: self.count(sql, Vec::new()).await?,
            queued: self.count(QUEUED, Vec::new()).await?,
            freezes: global.freezes.len() as i64,
            stalled_replicas: self.stalled_replicas().await?,
        })
    }

    pub async fn global(&self) -> Result<GlobalState, StoreError> {
        Ok(self.head().await?.global)
    }
}
