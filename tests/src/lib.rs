//! Internal to Leat.
