//! The store under test: SQLite, or a new database on the server that `TILLKEEPER_TEST_POSTGRES` names.

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection};

use super::block_on;

pub fn postgres_server() -> Option<String> {
    std::env::var("TILLKEEPER_TEST_POSTGRES").ok()
}

pub struct Database {
    pub url: String,
    pub name: String,
}

impl Database {
    pub fn new(file: &std::path::Path) -> Self {
        let Some(server) = postgres_server() else {
            return Self::sqlite(file);
        };
        let name = format!("tillkeeper_test_{:x}", rand::random::<u64>());
        run(&server, &format!("CREATE DATABASE {name}"));
        Self {
            url: format!("{}/{name}", server.rsplit_once('/').unwrap().0),
            name,
        }
    }

    pub fn sqlite(file: &std::path::Path) -> Self {
        Self {
            url: format!("sqlite://{}", file.display()),
            name: String::new(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        !self.name.is_empty()
    }

    /// Every table, from the database's own catalogue.
    pub fn tables(&self) -> Vec<String> {
        self.texts(if self.is_postgres() {
            "SELECT tablename::text FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"
        } else {
            "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1"
        })
    }

    /// Every cell that the statements return, as text.
    pub fn texts(&self, sql: &str) -> Vec<String> {
        self.run(sql)
            .into_iter()
            .map(|cell| String::from_utf8(cell).unwrap())
            .collect()
    }

    pub fn format(&self) -> i64 {
        self.texts("SELECT CAST(format AS TEXT) FROM head")[0]
            .parse()
            .unwrap()
    }

    /// Runs statements behind the gateway's back.
    pub fn run(&self, sql: &str) -> Vec<Vec<u8>> {
        run(&self.url, sql)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(server) =
            postgres_server().filter(|_| self.is_postgres() && !std::thread::panicking())
        {
            run(
                &server,
                &format!("DROP DATABASE {} WITH (FORCE)", self.name),
            );
        }
    }
}

/// Every cell that the statements return. Bytes come as they are stored, and the rest as text.
pub fn run(url: &str, sql: &str) -> Vec<Vec<u8>> {
    macro_rules! cells {
        ($connection:expr) => {{
            let rows = sqlx::raw_sql(AssertSqlSafe(sql))
                .fetch_all(&mut $connection.await.unwrap())
                .await
                .unwrap();
            let cells = rows
                .iter()
                .flat_map(|row| (0..row.len()).map(move |column| (row, column)));
            let text = |row: &_, column| {
                Row::try_get_unchecked::<String, _>(row, column).map(String::into_bytes)
            };
            cells
                .filter_map(|(row, column)| row.try_get(column).or_else(|_| text(row, column)).ok())
                .collect()
        }};
    }
    block_on(async {
        match url.starts_with("sqlite") {
            true => cells!(SqliteConnection::connect(&format!("{url}?mode=rwc"))),
            false => cells!(PgConnection::connect(url)),
        }
    })
}
