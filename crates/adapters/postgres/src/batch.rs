//! A commit as the arguments of `leat.swap`.

use leat_domain::cluster::Fence;
use leat_domain::{Commit, ContentType};
use leat_sql::assumed_new_keys;
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use crate::names::{ByKind, KnownIds, Names};

const CALL: &str = "CALL leat.swap($1, $2, ROW($3, $4, $5, $6), ROW($7, $8, $9, $10, $11, $12, $13, $14, $15, $16, \
                    $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, $31, $32, $33, $34, $35, \
                    $36, $37, $38, $39, $40, $41), $42, $43, NULL, NULL, NULL)";

/// Returns the call, and the names that it lists.
pub fn swap_call<'a>(
    commit: &'a Commit,
    fences: &[Fence],
    known: &mut KnownIds,
) -> (Query<'static, Postgres, PgArguments>, ByKind<Names<'a>>) {
    let Commit { after, head, events, rules, receipts, state } = commit;
    let mut names = ByKind::<Names>::default();
    let [streams, categories, types] = &mut names;
    let event_streams = column(events, |event| streams.place(event.stream.as_str()));
    let event_types = column(events, |event| types.place(event.event_type.as_str()));
    let event_categories =
        column(events, |event| event.ordinals.map(|_| categories.place(event.stream.category())));
    let ruled_streams = column(rules, |change| streams.place(change.stream.as_str()));
    let [stream_ids, category_ids, type_ids] = known.offer(commit, &names);
    let [streams, categories, types] = &names;
    let steps = commit.steps_back();
    let call = sqlx::query(CALL)
        .bind(after.position.signed())
        .bind(after.token)
        .bind(after.position.next().signed())
        .bind(head.position.signed())
        .bind(head.created.0)
        .bind(head.token)
        .bind(&streams.list)
        .bind(&categories.list)
        .bind(&types.list)
        .bind(stream_ids)
        .bind(category_ids)
        .bind(type_ids)
        .bind(column(events, |event| event.position.signed()))
        .bind(event_streams)
        .bind(column(events, |event| event.revision.signed()))
        .bind(column(events, |event| event.created.0))
        .bind(event_types)
        .bind(event_categories)
        .bind(column(events, |event| Some(event.ordinals?.in_category.signed())))
        .bind(column(events, |event| Some(event.ordinals?.in_type.signed())))
        .bind(column(events, |event| Some(i64::from(event.origin?.originator))))
        .bind(column(events, |event| Some(event.origin?.sequence.cast_signed())))
        .bind(column(events, |event| Some(event.origin?.expires?.0)))
        .bind(column(events, |event| event.id.0))
        .bind(column(events, |event| event.content_type == ContentType::Json))
        .bind(column(events, |event| &event.data[..]))
        .bind(column(events, |event| &event.metadata[..]))
        .bind(ruled_streams)
        .bind(column(rules, |change| Some(change.last_metadata?.signed())))
        .bind(column(rules, |change| change.retention.truncate_before.signed()))
        .bind(column(rules, |change| change.retention.max_count))
        .bind(column(rules, |change| change.retention.max_age_seconds))
        .bind(column(&steps, |step| step.position.signed()))
        .bind(column(&steps, |step| step.from.0))
        .bind(column(&steps, |step| step.to.0))
        .bind(column(receipts, |receipt| receipt.key.0))
        .bind(column(receipts, |receipt| receipt.position.signed()))
        .bind(assumed_new_keys(commit))
        .bind(column(state, |change| change.role.to_string()))
        .bind(column(state, |change| &change.key[..]))
        .bind(column(state, |change| change.value.as_deref()))
        .bind(column(fences, |fence| fence.role.to_string()))
        .bind(column(fences, |fence| fence.epoch));
    (call, names)
}

pub fn column<'a, R, T>(rows: &'a [R], cell: impl FnMut(&'a R) -> T) -> Vec<T> {
    rows.iter().map(cell).collect()
}
