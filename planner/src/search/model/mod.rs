//! The cost model: the seconds and the bytes of one logical pass in one configuration.
//!
//! A [`PassProfile`] sums up the pass once, in the parts `region`, `kernels`, `states`, `scratch` and
//! `writes`, and in `sparse`, `streamed`, `partitioned` and `cluster` where those apply. From it, `buffers`
//! lists the memory of a configuration, `footprint` adds that up, and `seconds` prices it.

pub(super) mod buffers;
mod calls;
pub(super) mod cluster;
pub(super) mod floor;
pub(super) mod footprint;
mod kernels;
mod operations;
mod partitioned;
mod profile;
mod region;
mod scratch;
pub(super) mod seconds;
pub(super) mod sparse;
mod states;
pub(super) mod streamed;
mod writes;

pub(super) use profile::PassProfile;
pub(super) use region::Variant;
