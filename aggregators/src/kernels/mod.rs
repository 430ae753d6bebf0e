//! SIMD kernels. None uses a fused multiply-add or a reduction whose order follows the vector
//! width, so every SIMD level gives the same bits.

mod float;
mod fold;
mod integer;
mod network;
mod rows;
mod scan;

pub(crate) use float::{Float, LANES, Lanes};
pub(crate) use fold::{Step, fold_columns};
pub(crate) use integer::{add_integers, keep_extremes};
pub(crate) use network::{Key, Keyed, Network, Sorted};
pub(crate) use rows::{RowKernel, reduce_rows};
pub(crate) use scan::{is_finite, widen};
