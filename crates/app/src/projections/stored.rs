//! Reads what is stored of projections. Any node can, since all of it is in the database.

use std::ops::Range;

use bytes::Bytes;
use leat_domain::cluster::Role;
use leat_domain::projection::{Partition, Projection, SystemProjection, definition_key, definition_keys};
use serde::de::DeserializeOwned;

use crate::ports::StoreError;
use crate::{Error, Log};

const DEFINITIONS_IN_PAGE: u32 = 64;

pub(super) fn decode<T: DeserializeOwned + Default>(stored: Option<&Bytes>) -> Result<T, Error> {
    stored.map_or_else(|| Ok(T::default()), |json| parse(json))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| StoreError::Damaged(format!("a projection: {error}")).into())
}

pub(super) async fn values(log: &Log, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>, Error> {
    Ok(log.store()?.role_state(&Role::Projector, keys).await?)
}

async fn value(log: &Log, key: Bytes) -> Result<Option<Bytes>, Error> {
    Ok(values(log, &[key]).await?.pop().flatten())
}

pub(super) async fn entries(
    log: &Log,
    keys: Range<Bytes>,
    rows_max: u32,
) -> Result<Vec<(Bytes, Bytes)>, Error> {
    Ok(log.store()?.scan_role_state(&Role::Projector, keys, rows_max).await?)
}

/// The first key after `key`.
pub(super) fn key_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

pub(super) async fn projection(log: &Log, name: &str) -> Result<Option<Projection>, Error> {
    let Some(json) = value(log, definition_key(name)).await? else {
        return Ok(SystemProjection::named(name).map(SystemProjection::initial));
    };
    let projection: Projection = parse(&json)?;
    let progress = decode(value(log, projection.keys().progress()).await?.as_ref())?;
    Ok(Some(Projection { progress, ..projection }))
}

/// Sorted by name.
pub(super) async fn projections(log: &Log) -> Result<Vec<Projection>, Error> {
    let (mut all, mut keys) = (Vec::<Projection>::new(), definition_keys());
    loop {
        let page = entries(log, keys.clone(), DEFINITIONS_IN_PAGE).await?;
        for (key, json) in &page {
            all.push(parse(json)?);
            keys.start = key_after(key);
        }
        if page.len() < DEFINITIONS_IN_PAGE as usize {
            break;
        }
    }
    if !all.is_empty() {
        let keys = Vec::from_iter(all.iter().map(|projection| projection.keys().progress()));
        for (projection, progress) in all.iter_mut().zip(values(log, &keys).await?) {
            projection.progress = decode(progress.as_ref())?;
        }
    }
    for system in SystemProjection::ALL {
        if !all.iter().any(|projection| projection.system() == Some(system)) {
            all.push(system.initial());
        }
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

pub(super) async fn partitions(
    log: &Log,
    projection: &Projection,
    names: &[String],
) -> Result<Vec<Option<Partition>>, Error> {
    let keys = Vec::from_iter(names.iter().map(|name| projection.keys().partition(name)));
    Ok(values(log, &keys).await?.iter().map(|stored| stored.as_deref().map(Partition::decode)).collect())
}

pub(super) async fn log_lines(log: &Log, projection: &Projection) -> Result<Vec<String>, Error> {
    decode(value(log, projection.keys().log()).await?.as_ref())
}
