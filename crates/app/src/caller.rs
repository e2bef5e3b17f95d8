use serde::{Deserialize, Serialize};

/// Who is asking. Every service call takes one, so that what a caller may do is decided here and not
/// in a transport.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caller {
    /// One of Leat's own services.
    Internal,
    /// A client that has not logged in.
    Anonymous,
}

impl Caller {
    pub(crate) fn may_touch_envelopes(&self) -> bool {
        *self == Self::Internal
    }
}
