//! SQLite and PostgreSQL behind one set of queries.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyPoolOptions, AnyRow};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{Any, AnyPool, Arguments, AssertSqlSafe, FromRow, SqlSafeStr};
use tokio::sync::{Semaphore, SemaphorePermit};
use towline_model::Failure;
use towline_model::api::codes;

use crate::Result;

const MIGRATIONS: [&str; 1] = [include_str!("../migrations/1.sql")];
const PATIENCE: Duration = Duration::from_secs(5);

/// A statement with its arguments.
macro_rules! sql {
    ($text:expr $(, $argument:expr)* $(,)?) => {
        $crate::db::Sql::new($text)$(.with(&$argument))*
    };
}
pub(crate) use sql;

pub(crate) struct Sql {
    text: &'static str,
    arguments: Result<AnyArguments>,
}

pub(crate) trait Argument {
    fn add_to(&self, arguments: &mut AnyArguments) -> Result<()>;
}

/// A value that is stored as JSON.
pub(crate) struct Doc<T>(pub(crate) T);

macro_rules! arguments {
    ($($type:ty => |$value:ident| $bound:expr;)*) => {$(
        impl Argument for $type {
            fn add_to(&self, arguments: &mut AnyArguments) -> Result<()> {
                let $value = self;
                arguments.add($bound).map_err(Failure::runtime)
            }
        }
    )*};
}

arguments! {
    i64 => |number| *number;
    u64 => |number| i64::try_from(*number).unwrap_or(i64::MAX);
    bool => |flag| i64::from(*flag);
    [u8] => |bytes| bytes;
    String => |text| storable(text)?;
    str => |text| storable(text)?;
}

/// PostgreSQL cannot hold this character, and both databases must take the same.
fn storable(text: &str) -> Result<&str> {
    if text.contains('\0') {
        Err(Failure::usage("A name or a context cannot hold U+0000"))
    } else {
        Ok(text)
    }
}

impl<T: Argument + ?Sized> Argument for &T {
    fn add_to(&self, arguments: &mut AnyArguments) -> Result<()> {
        T::add_to(self, arguments)
    }
}

impl<T: Serialize> Argument for Doc<T> {
    fn add_to(&self, arguments: &mut AnyArguments) -> Result<()> {
        serde_json::to_string(&self.0).map_err(Failure::runtime)?.add_to(arguments)
    }
}

pub(crate) fn read<T: DeserializeOwned>(doc: &str) -> Result<T> {
    serde_json::from_str(doc)
        .map_err(|problem| Failure::runtime(format_args!("A stored record is damaged: {problem}")))
}

pub(crate) trait Row: for<'r> FromRow<'r, AnyRow> + Send + Unpin {}
impl<T: for<'r> FromRow<'r, AnyRow> + Send + Unpin> Row for T {}

impl Sql {
    pub(crate) fn new(text: &'static str) -> Self {
        Self { text, arguments: Ok(AnyArguments::default()) }
    }

    pub(crate) fn with(mut self, argument: &(impl Argument + ?Sized)) -> Self {
        self.arguments = self.arguments.and_then(|mut all| argument.add_to(&mut all).map(|()| all));
        self
    }

    async fn all<T: Row>(self, on: impl sqlx::Executor<'_, Database = Any>) -> Result<Vec<T>> {
        sqlx::query_as_with(self.text, self.arguments?).fetch_all(on).await.map_err(failed)
    }

    async fn run(self, on: impl sqlx::Executor<'_, Database = Any>) -> Result<u64> {
        Ok(sqlx::query_with(self.text, self.arguments?)
            .execute(on)
            .await
            .map_err(failed)?
            .rows_affected())
    }
}

pub(crate) fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::runtime(format_args!("The tower's database failed: {error}"))
        .with_detail(codes::DATABASE)
}

/// Whether a commit waits for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    Surely,
    /// For what is sent again if it is lost.
    Quickly,
}

pub(crate) struct Db {
    reading: AnyPool,
    sure: AnyPool,
    quick: AnyPool,
    /// SQLite has one writer at a time, and its own way of waiting for that is to sleep.
    writers: Semaphore,
    /// `None` on PostgreSQL.
    pub(crate) file: Option<std::path::PathBuf>,
}

impl Db {
    /// Connects, and brings the tables up to date.
    pub(crate) async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let db = match url.split_once(':') {
            Some(("sqlite", path)) => Self::sqlite(path.strip_prefix("//").unwrap_or(path))?,
            Some(("postgres" | "postgresql", _)) => {
                let sure = pool(url, 12, "")?;
                let quick = pool(url, 4, "SET synchronous_commit = off")?;
                Self {
                    reading: sure.clone(),
                    sure,
                    quick,
                    writers: Semaphore::new(Semaphore::MAX_PERMITS),
                    file: None,
                }
            }
            _ => {
                return Err(Failure::usage(
                    "A database is sqlite:PATH, or postgres://USER@HOST/NAME",
                ));
            }
        };
        db.migrate(url).await.map(|()| db)
    }

    fn sqlite(path: &str) -> Result<Self> {
        if path.is_empty() || path.contains('?') || path == ":memory:" {
            return Err(Failure::usage("After sqlite: comes the path of a file, and nothing else"));
        }
        let unusable = |error| Failure::runtime(format_args!("Cannot open {path}: {error}"));
        let file = std::path::absolute(path).map_err(unusable)?;
        // SQLite gives its other files the mode of this one.
        private_file(&file).map_err(unusable)?;
        let name = file.to_string_lossy();
        let url = format!(
            "sqlite:{}",
            percent_encoding::utf8_percent_encode(&name, percent_encoding::NON_ALPHANUMERIC)
        );
        Ok(Self {
            reading: pool(&url, 4, "")?,
            sure: pool(&url, 1, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?,
            quick: pool(&url, 1, "PRAGMA synchronous = NORMAL")?,
            writers: Semaphore::new(1),
            file: Some(file),
        })
    }

    async fn migrate(&self, url: &str) -> Result<()> {
        if self.file.is_none() {
            // A pool would try until it timed out, and not say why.
            <sqlx::AnyConnection as sqlx::Connection>::connect(url).await.map_err(failed)?;
        }
        let migrations = (1..).zip(MIGRATIONS).map(|(version, text)| {
            let text = if self.file.is_some() {
                text.replace(" BYTEA NOT", " BLOB NOT")
            } else {
                text.to_owned()
            };
            Migration::new(
                version,
                "towline".into(),
                MigrationType::Simple,
                AssertSqlSafe(text).into_sql_str(),
                false,
            )
        });
        Migrator::with_migrations(migrations.collect()).run(&self.sure).await.map_err(|error| {
            match error {
                MigrateError::VersionMissing(_) => {
                    Failure::runtime("The database is from a later release of Towline")
                }
                error => failed(error),
            }
        })
    }

    pub(crate) async fn all<T: Row>(&self, query: Sql) -> Result<Vec<T>> {
        query.all(&self.reading).await
    }

    pub(crate) async fn one<T: Row>(&self, query: Sql) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    /// Of a query whose one column is JSON.
    pub(crate) async fn docs<T: DeserializeOwned>(&self, query: Sql) -> Result<Vec<T>> {
        self.all::<(String,)>(query).await?.iter().map(|(doc,)| read(doc)).collect()
    }

    async fn writer(&self, keep: Keep) -> Result<(&AnyPool, SemaphorePermit<'_>)> {
        let turn = self.writers.acquire().await.map_err(failed)?;
        Ok((if keep == Keep::Surely { &self.sure } else { &self.quick }, turn))
    }

    /// Returns how many rows it changed.
    pub(crate) async fn run(&self, keep: Keep, statement: Sql) -> Result<u64> {
        let (pool, _turn) = self.writer(keep).await?;
        statement.run(pool).await
    }

    /// Dropping it undoes it. Nothing else may be written meanwhile by whoever holds it.
    pub(crate) async fn begin(&self, keep: Keep) -> Result<Tx<'_>> {
        let (pool, turn) = self.writer(keep).await?;
        let opening = if self.file.is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" };
        Ok(Tx { inner: pool.begin_with(opening).await.map_err(failed)?, _turn: turn })
    }
}

pub(crate) fn private_file(path: &std::path::Path) -> std::io::Result<std::fs::File> {
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(path)
}

fn pool(url: &str, most: u32, setup: &'static str) -> Result<AnyPool> {
    let options = AnyPoolOptions::new()
        .max_connections(most)
        .acquire_timeout(PATIENCE)
        .test_before_acquire(false);
    let options = options.before_acquire(|connection, about| {
        // One in steady use fails at its next statement anyway, and testing it would double the trips.
        Box::pin(async move {
            Ok(about.idle_for < Duration::from_millis(250)
                || sqlx::Connection::ping(connection).await.is_ok())
        })
    });
    let options = options.after_connect(move |connection, _| {
        Box::pin(async move { sqlx::raw_sql(setup).execute(connection).await.map(drop) })
    });
    options
        .connect_lazy(url)
        .map_err(|error| Failure::usage(format_args!("The database's URL is invalid: {error}")))
}

pub(crate) struct Tx<'a> {
    inner: sqlx::Transaction<'static, Any>,
    _turn: SemaphorePermit<'a>,
}

impl Tx<'_> {
    pub(crate) async fn all<T: Row>(&mut self, query: Sql) -> Result<Vec<T>> {
        query.all(&mut *self.inner).await
    }

    pub(crate) async fn one<T: Row>(&mut self, query: Sql) -> Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub(crate) async fn doc<T: DeserializeOwned>(&mut self, query: Sql) -> Result<Option<T>> {
        self.one::<(String,)>(query).await?.map(|(doc,)| read(&doc)).transpose()
    }

    pub(crate) async fn run(&mut self, statement: Sql) -> Result<u64> {
        statement.run(&mut *self.inner).await
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.inner.commit().await.map_err(failed)
    }
}

/// A part of a list.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub(crate) limit: i64,
    pub(crate) offset: i64,
}

impl Page {
    pub(crate) fn new(limit: Option<u32>, offset: Option<u32>) -> Result<Self> {
        match limit.unwrap_or(100) {
            limit @ 1..=1000 => {
                Ok(Self { limit: limit.into(), offset: offset.unwrap_or(0).into() })
            }
            _ => Err(Failure::usage("limit must be from 1 to 1000")),
        }
    }
}
