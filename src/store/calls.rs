//! Reads calls, without the writer's lock.

use std::sync::Arc;

use super::{
    Store, StoreError, load,
    sql::{Param, marks, params},
};
use crate::domain::{
    call::{Call, CallId, Request, State, Tags},
    redact::Redacted,
    time::Time,
};

#[derive(Clone, Default)]
pub struct CallFilter {
    pub state: Option<State>,
    pub agent: Option<String>,
    pub tool: Option<String>,
    pub subject: Option<String>,
    pub customer: Option<String>,
    pub reference: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// `None` sees everything.
    pub visibility: Option<Visibility>,
    pub oldest_first: bool,
    /// The number of the last call on the page before.
    pub after: Option<i64>,
    pub limit: usize,
}

/// The calls that one of these roles may decide, or that one of these agents made.
#[derive(Clone)]
pub struct Visibility {
    pub roles: Vec<String>,
    pub agents: Vec<String>,
}

impl Store {
    pub async fn call(&self, id: CallId) -> Result<Option<Arc<Call>>, StoreError> {
        let row = self
            .shared
            .database
            .read("SELECT id, sealed FROM calls WHERE id = ?", params![id])
            .await?
            .pop();
        match row.map(|row| (load::call(&row, &self.vault()), row)) {
            // It may be sealed under a key that this process has not read yet.
            Some((Err(_), row)) => self
                .check()
                .await
                .and_then(|()| load::call(&row, &self.vault()))
                .map(Some),
            found => found.map(|(call, _)| call).transpose(),
        }
    }

    /// A page of calls, and where the next one starts. One damaged row must not hide the rest of the queue.
    pub async fn calls(
        &self,
        filter: &CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), StoreError> {
        let (calls, next) = self.page(filter).await?;
        let readable = calls
            .into_iter()
            .filter_map(|call| call.inspect_err(|error| tracing::error!("{error}")).ok());
        Ok((
            readable
                .filter(|call| filter.state.is_none_or(|state| call.state == state))
                .collect(),
            next,
        ))
    }

    /// The same for a report, which must not leave a call out.
    pub async fn every_call(
        &self,
        filter: &CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), StoreError> {
        let (calls, next) = self.page(filter).await?;
        Ok((calls.into_iter().collect::<Result<_, _>>()?, next))
    }

    async fn page(
        &self,
        filter: &CallFilter,
    ) -> Result<(Vec<Result<Arc<Call>, StoreError>>, Option<i64>), StoreError> {
        let vault = self.vault();
        let tagger = &vault.tagger;
        let (order, beyond) = if filter.oldest_first {
            ("ASC", "number > ?")
        } else {
            ("DESC", "number < ?")
        };
        let conditions: [(&str, Option<Param>); 9] = [
            ("state = ?", filter.state.map(|state| state.name().into())),
            ("agent = ?", filter.agent.as_deref().map(Param::from)),
            ("tool = ?", filter.tool.as_deref().map(Param::from)),
            (
                "subject_tag = ?",
                filter
                    .subject
                    .as_ref()
                    .map(|text| Tags::subject(tagger, text).index().into()),
            ),
            (
                "customer_tag = ?",
                filter
                    .customer
                    .as_ref()
                    .map(|text| Tags::customer(tagger, text).index().into()),
            ),
            (
                "reference_tag = ?",
                filter
                    .reference
                    .as_ref()
                    .map(|text| Tags::reference(tagger, text).index().into()),
            ),
            ("created_at >= ?", filter.since.map(Param::from)),
            ("created_at < ?", filter.until.map(Param::from)),
            (beyond, filter.after.map(Param::from)),
        ];
        let (mut sql, mut params) = where_all("SELECT id, sealed, number FROM calls", conditions);
        if let Some(Visibility { roles, agents }) = &filter.visibility {
            sql += &format!(
                " AND (agent IN ({}){})",
                marks(agents.len() + 1),
                " OR roles LIKE ?".repeat(roles.len())
            );
            params.extend(
                [""].into_iter()
                    .chain(agents.iter().map(String::as_str))
                    .map(Param::from),
            );
            params.extend(roles.iter().map(|role| Param::from(format!("%,{role},%"))));
        }
        params.push((filter.limit as i64 + 1).into());
        let (mut rows, cut) = self
            .shared
            .database
            .page(&format!("{sql} ORDER BY number {order} LIMIT ?"), params)
            .await?;
        let more = cut || rows.len() > filter.limit;
        rows.truncate(filter.limit);
        let next = rows
            .last()
            .filter(|_| more)
            .map(|row| row.get(2))
            .transpose()?;
        Ok((
            rows.iter().map(|row| load::call(row, &vault)).collect(),
            next,
        ))
    }

    /// The call that an upstream knows by this id, or, if its outcome is in doubt, by this idempotency key.
    pub async fn call_named(
        &self,
        upstream: &str,
        name: &str,
    ) -> Result<Option<Arc<Call>>, StoreError> {
        let vault = self.vault();
        let tag = Tags::provider(&vault.tagger, upstream, name).index();
        let rows = self
            .shared
            .database
            .read(
                "SELECT id, sealed FROM calls WHERE provider_tag = ? LIMIT 8",
                params![tag],
            )
            .await?;
        let calls = rows
            .iter()
            .map(|row| load::call(row, &vault))
            .collect::<Result<Vec<_>, _>>()?;
        let is_named = |call: &Call| {
            call.provider_id.as_deref().or(call.upstream_key.as_deref()) == Some(name)
        };
        Ok(calls
            .into_iter()
            .find(|call| call.inputs.upstream == upstream && is_named(call)))
    }

    /// `None` once it has been erased.
    pub async fn request(&self, call: &Call) -> Result<Option<Request>, StoreError> {
        let sealed = self.sealed_part("requests", call).await?;
        sealed
            .map(|sealed| load::unseal(&self.vault(), "request", &call.id.to_string(), &sealed))
            .transpose()
    }

    /// Those of a page that can be read.
    pub async fn requests(
        &self,
        calls: &[Arc<Call>],
    ) -> Result<std::collections::BTreeMap<CallId, Request>, StoreError> {
        let Some((marks, numbers)) = super::sql::one_of(calls.iter().map(|call| call.number))
        else {
            return Ok(Default::default());
        };
        let rows = self
            .shared
            .database
            .read(
                &format!("SELECT number, sealed FROM requests WHERE number IN ({marks})"),
                numbers,
            )
            .await?;
        let open = |row: &super::sql::Row| {
            let number: i64 = row.get(0).ok()?;
            let id = calls.iter().find(|call| call.number == number)?.id;
            Some((
                id,
                load::unseal(
                    &self.vault(),
                    "request",
                    &id.to_string(),
                    &row.get::<Vec<u8>>(1).ok()?,
                )
                .ok()?,
            ))
        };
        Ok(rows.iter().filter_map(open).collect())
    }

    pub async fn result(&self, call: &Call) -> Result<Option<Redacted>, StoreError> {
        if call.sending.status.is_none() {
            return Ok(None);
        }
        let open = |sealed: Vec<u8>| {
            let plain = self.vault().open("result", &call.id.to_string(), &sealed);
            plain
                .and_then(Redacted::from_stored)
                .ok_or_else(|| StoreError::Damaged(format!("the result of {}", call.id)))
        };
        self.sealed_part("results", call)
            .await?
            .map(open)
            .transpose()
    }

    async fn sealed_part(&self, table: &str, call: &Call) -> Result<Option<Vec<u8>>, StoreError> {
        let rows = self
            .shared
            .database
            .read(
                &format!("SELECT sealed FROM {table} WHERE number = ?"),
                params![call.number],
            )
            .await?;
        rows.first().map(|row| row.get(0)).transpose()
    }

    /// Calls in `state` that the worker must look at by `time`, most overdue first.
    pub async fn due(
        &self,
        state: State,
        time: Time,
        limit: usize,
    ) -> Result<Vec<CallId>, StoreError> {
        let sql = "SELECT id FROM calls WHERE state = ? AND due_at IS NOT NULL AND due_at <= ? ORDER BY due_at LIMIT ?";
        self.ids(sql, params![state.name(), time, limit as i64])
            .await
    }

    pub(super) async fn ids(
        &self,
        sql: &str,
        params: Vec<Param>,
    ) -> Result<Vec<CallId>, StoreError> {
        let rows = self.shared.database.read(sql, params).await?;
        Ok(rows
            .iter()
            .filter_map(|row| row.get::<String>(0).ok()?.parse().ok())
            .collect())
    }

    pub async fn gauges(&self) -> Result<crate::system::metrics::StoreGauges, StoreError> {
        let global = self.global().await?;
        let sql = "SELECT count(*) FROM (SELECT 1 FROM calls WHERE state = 'outcome_unknown' LIMIT 100000) unknown_calls";
        let unknown = self
            .shared
            .database
            .read(sql, Vec::new())
            .await?
            .first()
            .map_or(Ok(0), |row| row.get(0))?;
        let waiting = global.holds.values().map(|holds| i64::from(*holds)).sum();
        Ok(crate::system::metrics::StoreGauges {
            waiting,
            unknown,
            freezes: global.freezes.len() as i64,
        })
    }

    pub async fn global(&self) -> Result<crate::policy::admit::GlobalState, StoreError> {
        Ok(self.head().await?.global)
    }
}

/// Adds each condition that has a value.
pub(super) fn where_all<'c>(
    select: &str,
    conditions: impl IntoIterator<Item = (&'c str, Option<Param>)>,
) -> (String, Vec<Param>) {
    let (mut sql, mut params) = (format!("{select} WHERE 1 = 1"), Vec::new());
    for (condition, value) in conditions
        .into_iter()
        .filter_map(|(condition, value)| Some((condition, value?)))
    {
        sql.extend([" AND ", condition]);
        params.push(value);
    }
    (sql, params)
}
