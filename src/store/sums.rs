//! Adds up the books. It reads the totals, which are few, unless the filter names particular calls.

use std::ops::RangeInclusive;

use super::{
    CallFilter, OpenError, Store, StoreError,
    migrations::FORMAT,
    postings::{HIGH_UNIT, UNKNOWN_AMOUNT},
    sql::{Conditions, Row, params},
};
use crate::domain::{
    books::{Date, Days, Figure},
    money::Currency,
};

/// How many sums one query may give.
const MAX_SUMS: usize = 100_000;

/// What sums are split by, beside their figure, action and currency.
#[derive(Clone, Copy, Default)]
pub struct Split {
    /// It needs the filter to have days.
    pub by_day: bool,
    pub by_label: Option<Label>,
}

#[derive(Clone, Copy)]
pub enum Label {
    Agent,
    Rules,
    Deciders,
}

/// The postings that are alike in all that was asked.
pub struct Sum {
    pub date: Option<Date>,
    /// An agent's is its id. It is empty if no label was asked for.
    pub label: String,
    pub action_id: String,
    pub figure: Figure,
    pub calls: u64,
    pub money: SumMoney,
}

pub enum SumMoney {
    None,
    Unknown,
    Minor(Currency, i128),
}

/// The rows that a sum is over, called `b`, and how to add them.
struct Source {
    from: String,
    conditions: Conditions,
    /// For the count, and for the two halves of the amount.
    sums: String,
}

impl Source {
    /// The totals are first added up by kind and day, and only those few sums get their labels. Sorting every row by
    /// its labels takes twice as long.
    fn of_totals(wanted: Conditions, split_into: Option<Days>) -> Self {
        let from = format!(
            "(SELECT b.kind, CAST({} AS BIGINT) AS day_number, min(b.slot) AS slot, \
             sum(b.calls) AS calls, sum(b.high) AS high, sum(b.low) AS low \
             FROM totals b WHERE {} GROUP BY 1, 2) s CROSS JOIN totals b",
            split_into.map_or("0".into(), day_number_sql),
            wanted.to_sql(),
        );
        let mut conditions = Conditions::default();
        // The marks for these values are in `from`.
        conditions.add("b.slot = s.slot AND b.kind = s.kind", wanted.params);
        Self {
            from,
            conditions,
            sums: "CAST(sum(s.calls) AS BIGINT), CAST(sum(s.high) AS BIGINT), CAST(sum(s.low) AS BIGINT)".into(),
        }
    }
}

fn sums_of_single_rows() -> String {
    format!(
        "count(*), CAST(sum(minor / {HIGH_UNIT}) AS BIGINT), CAST(sum(minor % {HIGH_UNIT}) AS BIGINT)"
    )
}

impl Store {
    /// The tables of the books came with format 2.
    pub fn require_books(&self) -> Result<(), StoreError> {
        if self.shared.is_upgraded {
            return Ok(());
        }
        Err(OpenError::Older {
            stored: 1,
            known: FORMAT,
        }
        .into())
    }

    /// The sums of all the calls that fit, whatever the filter's page.
    pub async fn sums(&self, filter: &CallFilter, split: Split) -> Result<Vec<Sum>, StoreError> {
        self.require_books()?;
        let mut conditions = filter.of_visible_books();
        let source = if filter.needs_calls() {
            conditions.add(
                "p.number = c.number AND b.slot = p.slot AND b.kind = p.kind",
                Vec::new(),
            );
            conditions.add_all(self.conditions_on_calls(filter, "c.number").await?);
            Source {
                from: "calls c CROSS JOIN postings p CROSS JOIN totals b".into(),
                conditions,
                sums: sums_of_single_rows(),
            }
        } else {
            Source::of_totals(conditions, filter.books.days.filter(|_| split.by_day))
        };
        self.add_up(&source, filter.books.days, split).await
    }

    /// The same for the refunds that were made outside the gateway. They have no action and no label.
    pub async fn outside_sums(&self, days: Days, by_day: bool) -> Result<Vec<Sum>, StoreError> {
        self.require_books()?;
        let slots = days.slots();
        let mut conditions = Conditions::default();
        conditions.add(
            "b.slot >= ? AND b.slot < ?",
            params![slots.start, slots.end],
        );
        let source = Source {
            from: format!(
                "(SELECT slot, '{}' AS figure, '' AS action, currency, minor FROM findings WHERE minor IS NOT NULL) b",
                Figure::Outside
            ),
            conditions,
            sums: sums_of_single_rows(),
        };
        let split = Split {
            by_day,
            by_label: None,
        };
        self.add_up(&source, Some(days), split).await
    }

    /// One statement gives them all, so they are of one moment.
    async fn add_up(
        &self,
        source: &Source,
        days: Option<Days>,
        split: Split,
    ) -> Result<Vec<Sum>, StoreError> {
        let days = if split.by_day { days } else { None };
        let label = match split.by_label {
            None => "CAST('' AS TEXT)",
            Some(Label::Agent) => "b.agent",
            Some(Label::Rules) => "b.rules",
            Some(Label::Deciders) => "b.deciders",
        };
        let sql = format!(
            "SELECT CAST({} AS BIGINT), {label}, b.action, b.figure, b.currency, {} FROM {} WHERE {} \
             GROUP BY 1, 2, 3, 4, 5 LIMIT {MAX_SUMS}",
            days.map_or("0".into(), day_number_sql),
            source.sums,
            source.from,
            source.conditions.to_sql(),
        );
        let rows = self.read(&sql, source.conditions.params.clone()).await?;
        if rows.len() >= MAX_SUMS {
            return Err(StoreError::TooMuch(format!(
                "the report would have more than {MAX_SUMS} sums; choose a shorter period"
            )));
        }
        rows.iter().map(|row| read_sum(row, days)).collect()
    }

    /// Whether the filter's days and kinds have a call that its visibility hides.
    pub async fn hides_calls(&self, filter: &CallFilter) -> Result<bool, StoreError> {
        let Some(visibility) = &filter.visibility else {
            return Ok(false);
        };
        let visible = visibility.of_books();
        let mut conditions = filter.of_books();
        conditions.add(format!("NOT {}", visible.to_sql()), visible.params);
        let sql = format!(
            "SELECT 1 FROM totals b WHERE {} LIMIT 1",
            conditions.to_sql()
        );
        Ok(!self.read(&sql, conditions.params).await?.is_empty())
    }

    /// The numbers between which all the calls lie that fit. With no such call, it is empty.
    pub(super) async fn numbers_in_totals(
        &self,
        filter: &CallFilter,
    ) -> Result<RangeInclusive<i64>, StoreError> {
        let conditions = filter.of_visible_books();
        let sql = format!(
            "SELECT coalesce(min(b.first_number), 1), coalesce(max(b.last_number), 0) FROM totals b WHERE {}",
            conditions.to_sql()
        );
        match self.read(&sql, conditions.params).await?.first() {
            Some(row) => Ok(row.get(0)?..=row.get(1)?),
            None => Err(StoreError::Damaged("the totals".into())),
        }
    }
}

/// SQL for how many days into the period a row's slot is.
fn day_number_sql(days: Days) -> String {
    let mut sql = "CASE".to_owned();
    for stretch in days.stretches() {
        let earlier = Days {
            to: stretch.first,
            ..days
        };
        sql += &format!(
            " WHEN b.slot < {} THEN {} + (b.slot - {}) / {}",
            stretch.slots.end,
            earlier.count() - 1,
            stretch.slots.start,
            stretch.slots_a_day
        );
    }
    // A period that is only a skipped day has no stretch, and no rows either.
    sql + " WHEN 1 = 1 THEN 0 END"
}

fn read_sum(row: &Row, days: Option<Days>) -> Result<Sum, StoreError> {
    let damaged = || StoreError::Damaged("the totals".into());
    let high = i128::from(row.get::<i64>(6)?);
    let minor = high * i128::from(HIGH_UNIT) + i128::from(row.get::<i64>(7)?);
    let money = match row.get::<String>(4)?.as_str() {
        "" => SumMoney::None,
        UNKNOWN_AMOUNT => SumMoney::Unknown,
        code => SumMoney::Minor(code.parse().map_err(|_| damaged())?, minor),
    };
    let day_number = row.get(0)?;
    Ok(Sum {
        date: days.map(|days| days.from.plus(day_number)),
        label: row.get(1)?,
        action_id: row.get(2)?,
        figure: row.get::<String>(3)?.parse().map_err(|_| damaged())?,
        calls: row.get::<i64>(5)?.try_into().map_err(|_| damaged())?,
        money,
    })
}
