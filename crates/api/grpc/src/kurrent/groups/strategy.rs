//! Strategies by the names of KurrentDB's protocol, whose clients know fewer than Leat has.

use leat_domain::group::Strategy;

/// The protocol has no field for `hold_on_park`, so this strategy name stands for `Ordered` with it turned off.
const ORDERED_WITHOUT_HOLD: &str = "OrderedWithoutHold";

fn name(strategy: Strategy) -> &'static str {
    match strategy {
        Strategy::RoundRobin => "RoundRobin",
        Strategy::DispatchToSingle => "DispatchToSingle",
        Strategy::Pinned => "Pinned",
        Strategy::PinnedByCorrelation => "PinnedByCorrelation",
        Strategy::Ordered => "Ordered",
    }
}

/// The strategy of this name, and `hold_on_park` if the name sets that too.
pub fn parse(text: &str) -> Result<(Strategy, Option<bool>), String> {
    if text == ORDERED_WITHOUT_HOLD {
        return Ok((Strategy::Ordered, Some(false)));
    }
    match Strategy::ALL.into_iter().find(|&strategy| name(strategy) == text) {
        Some(strategy) => Ok((strategy, None)),
        None => {
            let shown = &text[..text.floor_char_boundary(100)];
            let known = Strategy::ALL.map(name).join(", ");
            Err(format!("the consumer strategy '{shown}' is unknown; use {known} or {ORDERED_WITHOUT_HOLD}"))
        }
    }
}

/// The name in a group's info. Clients fail on a name that they do not know, so `Ordered` shows as `Pinned`.
pub fn reported_name(strategy: Strategy) -> &'static str {
    name(if strategy == Strategy::Ordered { Strategy::Pinned } else { strategy })
}

/// The new strategy after an update that names `asked`, or `None` to keep the current one. An update can only say
/// `Pinned` for any strategy that keeps an order, and most clients send `RoundRobin` by default.
pub fn updated(current: Strategy, asked: Strategy) -> Result<Option<Strategy>, String> {
    match (current, asked) {
        (Strategy::Ordered | Strategy::PinnedByCorrelation, Strategy::Pinned) => Ok(None),
        (Strategy::Ordered, _) => Err(format!(
            "its strategy is Ordered, which shows as Pinned, and {} would give up that order; name Pinned to keep it",
            name(asked)
        )),
        _ => Ok(Some(asked)),
    }
}
