//! The state of the services, which is looked at only when somebody asks for it.

mod rota;
mod survey;

pub use self::survey::{Identity, IndexVitals, Survey, Surveyor};
