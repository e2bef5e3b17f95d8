//! Messages and service stubs for the files under `proto/`, a module for each protobuf package, and the frames
//! that carry them on QUIC.
//!
//! `cargo xtask codegen` writes everything in `generated/`. This crate knows nothing else of Leat.

// The shape of these types is the protocols' and prost's choice.
#![allow(clippy::large_enum_variant, clippy::enum_variant_names, clippy::module_inception)]

pub mod cost;
pub mod framing;
pub mod native;

include!("generated/modules.rs");

/// Every file under `proto/` and its imports, as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!("generated/descriptors.bin");

/// `None` if the duration is negative. prost's own conversion overflows on the most negative value.
pub fn duration(duration: prost_types::Duration) -> Option<std::time::Duration> {
    let prost_types::Duration { seconds, nanos } = duration.normalized();
    Some(std::time::Duration::new(seconds.try_into().ok()?, nanos.try_into().ok()?))
}
