//! The writer's connection to PostgreSQL. Every replica waits while one holds the lock, so a batch's lookups
//! travel with its request for the lock, and all of its rows are one statement. Each column travels as an array.

use futures_util::TryStreamExt;
use rusqlite::types::Value;
use sqlx::{
    Arguments, AssertSqlSafe, PgConnection, Row as _,
    postgres::{PgArguments, PgRow},
};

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
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
    SET bytea_output = hex";

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT FROM head FOR UPDATE;";
/// Replicas' clocks differ, so expiry and leases go by the database's.
const HEAD: &str = "SELECT format, keyring, sealed, (extract(epoch FROM clock_timestamp()) * 1000)::bigint FROM head;";

pub struct Postgres {
    pub(super) connection: PgConnection,
    /// The lookups that the server has been given. Each is named by its place here.
    prepared: Vec<&'static str>,
}

impl Postgres {
    pub(super) fn new(connection: PgConnection) -> Box<Self> {
        Box::new(Self {
            connection,
            prepared: Vec::new(),
        })
    }

    /// The lock, the head and each lookup are statements of their own, so each sees what the lock's last holder committed.
    pub(super) async fn look_up(
        &mut self,
        begins: bool,
        lookups: &[Lookup],
        max: usize,
    ) -> Result<(Option<Row>, Vec<Found>), StoreError> {
        let mut script = [if begins { BEGIN } else { "" }, HEAD].concat();
        for (index, lookup) in lookups.iter().enumerate() {
            let name = self.prepare(lookup, &mut script);
            script += &format!(
                "EXECUTE {name}({index}, {max}, {});",
                arrays(&lookup.values)?
            );
        }

        let mut rows = sqlx::raw_sql(AssertSqlSafe(script)).fetch(&mut self.connection);
        let mut head = None;
        let mut all = Vec::new();
        let mut bytes = 0;
        while let Some(row) = rows.try_next().await? {
            if row.is_empty() {
                continue;
            }
            if head.is_none() {
                head = Some(Row::Postgres(row));
                continue;
            }
            let one = found(&row)?;
            bytes += one.row.sealed_bytes();
            if bytes > MAX_MATCHED_BYTES || all.len() >= max {
                return Err(too_many_matches());
            }
            all.push(one);
        }
        Ok((head, all))
    }

    /// Returns the lookup's name, and adds its definition to the script if it is new.
    fn prepare(&mut self, lookup: &Lookup, script: &mut String) -> String {
        if let Some(place) = self.prepared.iter().position(|sql| *sql == lookup.sql) {
            return format!("lookup_{place}");
        }
        let name = format!("lookup_{}", self.prepared.len());
        self.prepared.push(lookup.sql);

        let mut arrays = Vec::new();
        let mut columns = String::new();
        for (value, number) in lookup.values.first().into_iter().flatten().zip(1..) {
            let kind = match value {
                Param::Int(_) => "bigint",
                Param::Text(_) => "text",
                Param::Bytes(_) => "bytea",
            };
            arrays.push(format!("${}::{kind}[]", number + 2));
            columns += &format!("c{number}, ");
        }
        // With its own limit, the query is run for each value, and is never turned into a join of whole tables.
        *script += &format!(
            "PREPARE {name} AS SELECT found.*, $1::bigint, v.place - 1 FROM unnest({}) WITH ORDINALITY v({columns}place), \
             LATERAL ({} LIMIT $2) found;",
            arrays.join(", "),
            numbered(lookup.sql, "v.c"),
        );
        name
    }
}

/// Each column of the rows as an array. Statements that travel together cannot have values bound, so these are written
/// out, and can only be numbers, hashes and ids.
fn arrays(rows: &[Vec<Param>]) -> Result<String, StoreError> {
    let is_id = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let mut arrays = Vec::new();
    for column in 0..rows.first().map_or(0, Vec::len) {
        let mut cells = Vec::new();
        for row in rows {
            cells.push(match row.get(column) {
                Some(Param::Int(Some(number))) => number.to_string(),
                Some(Param::Bytes(Some(bytes))) => format!(r"\\\\x{}", hex::encode(bytes)),
                Some(Param::Text(Some(text))) if is_id(text) => text.clone(),
                _ => {
                    return Err(StoreError::Rejected(
                        "a lookup has a value that cannot be written out".into(),
                    ));
                }
            });
        }
        arrays.push(format!("E'{{{}}}'", cells.join(",")));
    }
    Ok(arrays.join(", "))
}

fn found(row: &PgRow) -> Result<Found, StoreError> {
    let place = |column| {
        row.try_get::<i64, _>(column)
            .map(|place| place.unsigned_abs() as usize)
    };
    Ok(Found {
        lookup: place(2)?,
        values: place(3)?,
        row: Row::Direct(vec![
            Value::Text(row.try_get(0)?),
            Value::Blob(row.try_get(1)?),
        ]),
    })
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
