//! Tensors, the aggregator contract, the registry and the SIMD kernels behind them.
//!
//! This crate needs a heap and nothing else. It knows nothing of programs, plans, files or threads.
//!
//! An [`Intrinsic`] says what to aggregate. The [`Registry`] finds the [`Factory`] for its URI and
//! makes an [`Aggregator`], which takes contributions one by one or a [`Tile`] at a time.
//!
//! ```
//! use aggplan_aggregators::{DType, Intrinsic, Level, Registry, Tensor, TensorSpec};
//!
//! let spec = TensorSpec::new("update", DType::F32, &[2]);
//! let intrinsic = Intrinsic::new("federated_mean").input(spec.clone()).output(spec);
//! let mut mean = Registry::with_builtins(Level::baseline()).create(intrinsic)?;
//! mean.accumulate(&[Tensor::new(&[2], &[1.0f32, 10.0])?])?;
//! mean.accumulate(&[Tensor::new(&[2], &[3.0f32, 20.0])?])?;
//! assert_eq!(mean.report()?[0].values::<f32>()?, [2.0, 15.0]);
//! # Ok::<(), aggplan_aggregators::Error>(())
//! ```
#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod accumulator;
mod aggregator;
mod buffer;
mod builtin;
#[cfg(feature = "std")]
mod checkpoint;
mod description;
mod dtype;
mod each_group;
mod error;
pub mod fcv1;
mod grouped;
mod intrinsic;
mod kernels;
mod level;
mod lookahead;
mod partners;
mod reducer;
mod reducers;
mod registry;
mod rounding;
mod seeker;
#[cfg(feature = "std")]
mod shared_registry;
mod sparse;
mod sparse_rows;
mod state;
mod tensor;
mod tile;
mod tree;

pub use accumulator::{Accumulator, ROWS_AT_ONCE};
pub use aggregator::Aggregator;
pub use buffer::Buffer;
#[cfg(feature = "std")]
pub use checkpoint::CheckpointAggregator;
pub use description::{Description, ResultKind, Size};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use grouped::{GroupedAccumulator, GroupedRows, Grouping, MISSING, is_missing};
pub use half::{bf16, f16};
pub use intrinsic::Intrinsic;
pub use level::Level;
pub use registry::{Factory, Registry};
pub use rounding::{Unrepresentable, Unrounded};
pub use sparse::{AnyTile, SparseTile};
pub use state::{StateReader, StateWriter};
pub use tensor::{Tensor, TensorSpec};
pub use tile::Tile;

/// What the runtime of `aggplan` needs beside the contract. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        each_group::EachGroup,
        kernels::{
            MOST_PRODUCT_TERMS, Product, TILE_PRODUCT_BYTES, add_product, add_tile_product,
            prefer_large_pages, prefetch,
        },
        level::{levels, proof},
        lookahead::Share,
        partners::Partners,
        reducer::{
            ColumnRun, LEAF_COLUMNS, Partner, Reducer, ReducerDescription, ReducerSpec,
            SparsePartner, Terms,
        },
        rounding::{round_floats, round_integers},
        sparse_rows::SparseRows,
        tree::Tree,
    };

    /// The most rows that a sorting network takes.
    pub const MOST_NETWORK_ROWS: usize = crate::kernels::Network::MAX_ROWS;
}
