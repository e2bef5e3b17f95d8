//! What the services need from the outside.

pub mod script;
