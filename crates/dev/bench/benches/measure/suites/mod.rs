//! What is measured, and the targets. Within each round of a suite, all the rivals take their turns.

pub mod commands;
pub mod costs;
pub mod import;
pub mod listing;
pub mod memory;
pub mod nodes;
pub mod projections;
pub mod reading;
pub mod scale;
pub mod sql;
pub mod writing;
