//! SIMD kernels. No order of reduction follows the vector width, so every SIMD level gives the same
//! bits. The exceptions are `pairs` and `product`, which fuse multiply and add where the processor can.

mod bins;
mod float;
mod fold;
mod integer;
mod key;
mod network;
mod pages;
mod pairs;
mod panel;
mod prefetch;
mod product;
mod rows;
mod scan;
mod sift;
#[cfg(all(feature = "std", target_arch = "x86_64"))]
mod skylake;
mod sparse;
mod sums;
mod tile_product;

pub(crate) use bins::Bins;
pub(crate) use float::{Float, LANES, Lanes};
pub(crate) use fold::{Step, fold_columns};
pub(crate) use integer::{add_integers, keep_extremes};
pub(crate) use key::{Encoding, Key, KeyVectors, Keyed, bits_of, key_of};
pub(crate) use network::{Network, Sorted};
pub use pages::prefer_large_pages;
pub(crate) use pairs::{add_pairs, add_panels};
pub(crate) use panel::{PANEL, pack_panel};
pub use prefetch::prefetch;
pub(crate) use product::Part;
pub use product::{MOST_PRODUCT_TERMS, Product, add_product};
pub(crate) use rows::{RowKernel, reduce_rows};
pub(crate) use scan::row_ends;
pub(crate) use sift::{Bracket, Counts, SIFTED_AT_ONCE, count_from, sift};
pub(crate) use sparse::keeps_digits;
pub(crate) use sums::{Nearness, Term, divide_sums, sum_terms};
pub(crate) use tile_product::add_transposed_product;
pub use tile_product::{TILE_PRODUCT_BYTES, add_tile_product};
