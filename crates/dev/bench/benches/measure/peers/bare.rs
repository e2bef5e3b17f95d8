//! The floor: the least SQL that stores such a log, with nothing to look up and no server in between.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::Result;
use futures_util::TryStreamExt;
use leat_cli::load::{CATEGORIES, Tally, Workload, rate};
use sqlx::{Connection, PgConnection};
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::lab::Lab;

pub const STATEMENT: &str = "Bare statement";
pub const COPY: &str = "psql \\copy";

const SCHEMA: &str = "
    DROP SCHEMA IF EXISTS bare CASCADE;
    CREATE SCHEMA bare;
    CREATE TABLE bare.commits (first_position bigint PRIMARY KEY, last_position bigint NOT NULL, token uuid NOT NULL);
    INSERT INTO bare.commits VALUES (0, 0, '00000000-0000-0000-0000-000000000000');
    CREATE TABLE bare.log (
        position bigint PRIMARY KEY, stream bigint NOT NULL, revision bigint NOT NULL, category bigint NOT NULL,
        category_ordinal bigint NOT NULL, type bigint NOT NULL, type_ordinal bigint NOT NULL,
        created timestamptz NOT NULL DEFAULT now(), id uuid NOT NULL, data bytea NOT NULL);
    CREATE UNIQUE INDEX ON bare.log (stream, revision);
    CREATE INDEX ON bare.log (category, position);
    CREATE INDEX ON bare.log (type, position);";

const SWAP: &str = "
    WITH swap AS (
        INSERT INTO bare.commits SELECT $1, $2, $3 FROM bare.commits WHERE first_position = $4 AND token = $5
        ON CONFLICT DO NOTHING RETURNING 1)
    INSERT INTO bare.log SELECT n + 1, n % $6, n / $6, n % $7, n / $7, 1, n, now(), id, data
    FROM unnest($8::bigint[], $9::uuid[], $10::bytea[]) AS event(n, id, data) WHERE EXISTS (SELECT FROM swap)";

async fn empty_log(lab: &Lab) -> Result<PgConnection> {
    lab.postgres.psql(SCHEMA)?;
    lab.checkpoint()?;
    let mut connection = PgConnection::connect(&lab.postgres.url()).await?;
    // A plan that is made while the commits are few would go on scanning them.
    sqlx::query("SET enable_seqscan = off").execute(&mut connection).await?;
    Ok(connection)
}

async fn verify(mut connection: PgConnection, workload: Workload) -> Result<()> {
    let stored = sqlx::query_scalar::<_, Vec<u8>>("SELECT data FROM bare.log").fetch(&mut connection);
    stored.try_collect::<Tally>().await?.check(workload.tally())?;
    // Or autovacuum would work on it during another's turn.
    sqlx::query("DROP SCHEMA bare CASCADE").execute(&mut connection).await?;
    Ok(())
}

/// One compare-and-swap for each batch.
pub async fn append(lab: &Lab, workload: Workload, batch: u64) -> Result<f64> {
    let mut connection = empty_log(lab).await?;
    let (began, mut last) = (Instant::now(), (0, Uuid::nil()));
    for events in workload.batches(batch) {
        let next = (events.start as i64 + 1, Uuid::new_v4());
        let swap =
            sqlx::query(SWAP).bind(next.0).bind(events.end as i64).bind(next.1).bind(last.0).bind(last.1);
        swap.bind(workload.streams as i64)
            .bind(CATEGORIES as i64)
            .bind(Vec::from_iter(events.clone().map(|event| event as i64)))
            .bind(Vec::from_iter(events.clone().map(|_| Uuid::new_v4())))
            .bind(Vec::from_iter(events.map(|event| Workload::data(event).into_bytes())))
            .execute(&mut connection)
            .await?;
        last = next;
    }
    let rate = rate(workload.events, began.elapsed());
    verify(connection, workload).await.map(|()| rate)
}

pub async fn copy(lab: &Lab, workload: Workload) -> Result<f64> {
    let (connection, file) = (empty_log(lab).await?, NamedTempFile::new()?);
    let mut rows = BufWriter::new(File::create(&file)?);
    for n in 0..workload.events {
        let (stream, revision, category, ordinal) =
            (n % workload.streams, n / workload.streams, n % CATEGORIES, n / CATEGORIES);
        let (position, id, data) = (n + 1, Uuid::new_v4(), Workload::data(n));
        writeln!(
            rows,
            "{position}\t{stream}\t{revision}\t{category}\t{ordinal}\t1\t{n}\t2030-01-01\t{id}\t{data}"
        )?;
    }
    rows.flush()?;
    let began = Instant::now();
    lab.postgres.psql(&format!("\\copy bare.log FROM '{}'", file.path().display()))?;
    let rate = rate(workload.events, began.elapsed());
    verify(connection, workload).await.map(|()| rate)
}
