//! The writer's connection to PostgreSQL. Every replica waits while one holds the lock, so all of a batch's
//! lookups are one statement, and so are all of its rows. Each column travels as an array.

use futures_util::TryStreamExt;
use sqlx::{Arguments, AssertSqlSafe, PgConnection, Row as _, postgres::PgArguments};

use super::{
    StoreError,
    sql::{Found, Insert, Lookup, MAX_MATCHED_BYTES, Param, Row, too_many_matches},
};

/// A statement is sent once its rows have this many bytes.
const STATEMENT_BYTES: usize = 4 << 20;

/// For every connection. They are statements, since PgBouncer refuses settings at start-up. A replica that stalls or
/// vanishes is cut off, so that the others go on.
pub(super) const TIME_LIMITS: &str = "
    SET idle_in_transaction_session_timeout = 5000;
    SET statement_timeout = 20000;
    SET tcp_user_timeout = 10000;
    SET tcp_keepalives_idle = 30;
    SET tcp_keepalives_interval = 10;
    SET tcp_keepalives_count = 3";

/// "On disk before it is sent" must hold whatever the server's default is. Planning a batch's statements costs
/// more than running them, so plans are kept, and none may rest on a table being small when it was made.
pub(super) const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET jit = off";

pub(super) async fn look_up(
    connection: &mut PgConnection,
    lookups: Vec<Lookup>,
    max: usize,
) -> Result<Vec<Found>, StoreError> {
    let mut arguments = PgArguments::default();
    let mut parts = Vec::new();
    for (index, Lookup { sql, values }) in lookups.iter().enumerate() {
        let columns: String = (1..=values.first().map_or(0, Vec::len))
            .map(|column| format!("c{column}, "))
            .collect();
        // With its own limit, the query is run for each value, and is never turned into a join of whole tables.
        parts.push(format!(
            "SELECT found.*, {index}::bigint, v.place - 1 FROM {} WITH ORDINALITY v({columns}place), LATERAL ({} LIMIT {max}) found",
            unnest(values, &mut arguments)?,
            numbered(sql, "v.c"),
        ));
    }
    let sql = format!("{} LIMIT {max}", parts.join(" UNION ALL "));
    let found = |row: sqlx::postgres::PgRow| {
        let place = |column| {
            row.try_get::<i64, _>(column)
                .map(|place| place.unsigned_abs() as usize)
        };
        Ok::<_, StoreError>(Found {
            lookup: place(2)?,
            values: place(3)?,
            row: Row::Postgres(row),
        })
    };
    let mut rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(connection);
    let mut all = Vec::new();
    let mut bytes = 0;
    while let Some(row) = rows.try_next().await? {
        let one: Found = found(row)?;
        bytes += one.row.sealed_bytes();
        if bytes > MAX_MATCHED_BYTES {
            return Err(too_many_matches());
        }
        all.push(one);
    }
    Ok(all)
}

pub(super) async fn insert(
    connection: &mut PgConnection,
    inserts: Vec<Insert>,
) -> Result<(), StoreError> {
    let mut arguments = PgArguments::default();
    let mut parts = Vec::new();
    let mut bytes = 0;
    for Insert {
        table,
        on_conflict,
        rows,
    } in &inserts
    {
        let mut rest = &rows[..];
        while !rest.is_empty() {
            let mut taken = 0;
            while taken < rest.len() && bytes < STATEMENT_BYTES {
                bytes += rest[taken].iter().map(Param::bytes).sum::<usize>();
                taken += 1;
            }
            let (now, later) = rest.split_at(taken);
            let source = format!("SELECT * FROM {}", unnest(now, &mut arguments)?);
            parts.push(format!(
                "i{} AS ({})",
                parts.len(),
                table.insert_sql(&source, *on_conflict)
            ));
            if bytes >= STATEMENT_BYTES {
                run_together(
                    connection,
                    std::mem::take(&mut parts),
                    std::mem::take(&mut arguments),
                )
                .await?;
                bytes = 0;
            }
            rest = later;
        }
    }
    run_together(connection, parts, arguments).await
}

async fn run_together(
    connection: &mut PgConnection,
    parts: Vec<String>,
    arguments: PgArguments,
) -> Result<(), StoreError> {
    if !parts.is_empty() {
        sqlx::query_with(
            AssertSqlSafe(format!("WITH {} SELECT", parts.join(", "))),
            arguments,
        )
        .execute(connection)
        .await?;
    }
    Ok(())
}

/// Binds each column of the rows, and returns the SQL that makes them rows again.
fn unnest(rows: &[Vec<Param>], arguments: &mut PgArguments) -> Result<String, StoreError> {
    let mut marks = Vec::new();
    for (column, first) in rows.first().into_iter().flatten().enumerate() {
        macro_rules! array {
            ($kind:path) => {{
                let cells = rows.iter().map(|row| match row.get(column) {
                    Some($kind(value)) => Some(value),
                    _ => None,
                });
                let cells: Option<Vec<_>> = cells.collect();
                cells.map_or(Err("a column has values of two kinds".into()), |cells| {
                    arguments.add(cells)
                })
            }};
        }
        match first {
            Param::Int(_) => array!(Param::Int),
            Param::Text(_) => array!(Param::Text),
            Param::Bytes(_) => array!(Param::Bytes),
        }
        .map_err(|error| StoreError::Rejected(error.to_string()))?;
        marks.push(format!("${}", arguments.len()));
    }
    Ok(format!("unnest({})", marks.join(",")))
}

/// Replaces each `?` by the prefix and its number.
pub(super) fn numbered(sql: &str, prefix: &str) -> String {
    let mut pieces = sql.split('?');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for (piece, number) in pieces.zip(1_u32..) {
        text.extend([prefix, &number.to_string(), piece]);
    }
    text
}
