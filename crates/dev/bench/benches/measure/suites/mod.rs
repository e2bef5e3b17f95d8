//! What is measured, and the targets. Within each round of a suite, all the rivals take their turns.

pub mod commands;
pub mod costs;
pub mod memory;
pub mod listing;
pub mod import;
pub mod nodes;
pub mod reading;
pub mod scale;
pub mod writing;
