//! A commit as the arguments of `leat.swap`.

use std::fmt::Write;
use std::sync::LazyLock;

use leat_app::ports::StoreError;
use leat_domain::cluster::Fence;
use leat_domain::{Assumed, Commit, ContentType, Counters, Ordinal, Retention, Revision, StreamState};
use leat_sql::assumed_new_keys;
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use crate::names::{ByKind, KnownIds, Names};

type Call = Query<'static, Postgres, PgArguments>;

/// How many fields the types `leat.batch`, `leat.unknowns` and `leat.extras` have.
const BATCH_FIELDS: usize = 21;
const UNKNOWNS_FIELDS: usize = 4;
const EXTRAS_FIELDS: usize = 15;

/// The text of the call, by whether it has unknowns and whether it has extras.
static CALLS: LazyLock<[[String; 2]; 2]> = LazyLock::new(|| {
    [0, UNKNOWNS_FIELDS].map(|unknowns| [0, EXTRAS_FIELDS].map(|extras| text(unknowns, extras)))
});

/// A row with no fields stands for a null.
fn text(unknowns: usize, extras: usize) -> String {
    let mut text = String::from("CALL leat.swap($1, $2, ROW($3, $4, $5, $6), $7, $8");
    let mut parameters = (9..).map(|number| format!("${number}"));
    for fields in [BATCH_FIELDS, unknowns, extras] {
        let row = Vec::from_iter(parameters.by_ref().take(fields)).join(", ");
        _ = if fields == 0 { write!(text, ", NULL") } else { write!(text, ", ROW({row})") };
    }
    text + ", NULL, NULL, NULL, NULL)"
}

/// Returns the call, and the names that it lists.
pub fn swap_call<'a>(
    commit: &'a Commit,
    fences: &[Fence],
    known: &mut KnownIds,
) -> (Call, ByKind<Names<'a>>) {
    let Commit { after, head, events, rules, receipts, state, staged, assumed } = commit;
    let mut names = ByKind::<Names>::default();
    let [streams, categories, types] = &mut names;
    assumed.streams.iter().for_each(|stream| _ = streams.place(stream.name.as_str()));
    assumed.categories.iter().for_each(|category| _ = categories.place(category.as_str()));
    assumed.types.iter().for_each(|event_type| _ = types.place(event_type.as_str()));
    let event_streams = column(events, |event| streams.place(event.stream.as_str()));
    let event_types = column(events, |event| types.place(event.event_type.as_str()));
    let event_categories =
        column(events, |event| event.ordinals.map(|_| categories.place(event.stream.category())));
    let ruled_streams = column(rules, |change| streams.place(change.stream.as_str()));
    let ids = known.offer(commit, &names);
    let steps = commit.steps_back();
    let has_unknowns = !assumed.is_empty() || ids.iter().flatten().any(Option::is_none);
    let has_extras = !(rules.is_empty() && steps.is_empty() && state.is_empty() && staged.is_empty())
        || events.iter().any(|event| event.origin.is_some());

    let [stream_ids, category_ids, type_ids] = ids;
    let [streams, categories, types] = &names;
    let mut call = sqlx::query(CALLS[usize::from(has_unknowns)][usize::from(has_extras)].as_str())
        .bind(after.position.signed())
        .bind(after.token)
        .bind(after.position.next().signed())
        .bind(head.position.signed())
        .bind(head.created.0)
        .bind(head.token)
        .bind(column(fences, |fence| fence.role.to_string()))
        .bind(column(fences, |fence| fence.epoch))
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
        .bind(column(events, |event| event.id.0))
        .bind(column(events, |event| event.content_type == ContentType::Json))
        .bind(column(events, |event| &event.data[..]))
        .bind(column(events, |event| &event.metadata[..]))
        .bind(column(receipts, |receipt| receipt.key.0))
        .bind(column(receipts, |receipt| receipt.position.signed()))
        .bind(assumed_new_keys(commit));
    if has_unknowns {
        call = call
            .bind(column(&assumed.streams, |stream| stream.next.signed()))
            .bind(column(&assumed.streams, |stream| stream.is_exact))
            .bind(assumed.categories.len() as i32)
            .bind(assumed.types.len() as i32);
    }
    if has_extras {
        call = call
            .bind(column(events, |event| Some(i64::from(event.origin?.originator))))
            .bind(column(events, |event| Some(event.origin?.sequence.cast_signed())))
            .bind(column(events, |event| Some(event.origin?.expires?.0)))
            .bind(ruled_streams)
            .bind(column(rules, |change| Some(change.last_metadata?.signed())))
            .bind(column(rules, |change| change.retention.truncate_before.signed()))
            .bind(column(rules, |change| change.retention.max_count))
            .bind(column(rules, |change| change.retention.max_age_seconds))
            .bind(column(&steps, |step| step.position.signed()))
            .bind(column(&steps, |step| step.from.0))
            .bind(column(&steps, |step| step.to.0))
            .bind(column(state, |change| change.role.to_string()))
            .bind(column(state, |change| &change.key[..]))
            .bind(column(state, |change| change.value.as_deref()))
            .bind(column(staged, |number| number.cast_signed()));
    }
    (call, names)
}

/// Reads the result `counters` of `leat.swap`.
pub fn found_counters(assumed: &Assumed, numbers: &[Option<i64>]) -> Result<Counters, StoreError> {
    const STATE_COLUMNS: usize = 5;
    let count = assumed.streams.len();
    if numbers.len() != STATE_COLUMNS * count + assumed.categories.len() + assumed.types.len() {
        return Err(StoreError::Damaged("a commit's counters are missing".into()));
    }
    let (states, ordinals) = numbers.split_at(STATE_COLUMNS * count);
    let (categories, types) = ordinals.split_at(assumed.categories.len());
    let revision = |number: Option<i64>| number.map(Revision::try_from).transpose();
    let state = |stream: usize| -> Result<StreamState, StoreError> {
        let [last, last_metadata, truncate_before, max_count, max_age_seconds] =
            std::array::from_fn::<_, STATE_COLUMNS, _>(|column| states[column * count + stream]);
        let truncate_before = revision(truncate_before)?.unwrap_or_default();
        let retention = Retention { truncate_before, max_count, max_age_seconds };
        Ok(StreamState { last: revision(last)?, last_metadata: revision(last_metadata)?, retention })
    };
    let last_before = |next: &Option<i64>| Ordinal::try_from(next.unwrap_or_default()).map(Ordinal::previous);
    Ok(Counters {
        streams: (0..count).map(state).collect::<Result<_, _>>()?,
        categories: categories.iter().map(last_before).collect::<Result<_, _>>()?,
        types: types.iter().map(last_before).collect::<Result<_, _>>()?,
        originators: Vec::new(),
    })
}

pub fn column<'a, R, T>(rows: &'a [R], cell: impl FnMut(&'a R) -> T) -> Vec<T> {
    rows.iter().map(cell).collect()
}
