//! A result once it is finished.

use crate::{
    sink::OutputLayout,
    tensors::{Entry, Product},
};

/// The stores of a finished result. Those of the base, or of the frozen tensors, follow.
pub(super) const INTERIM_STORE: usize = 0;
pub(super) const FACTOR_STORE: usize = 1;
pub(super) const ALPHA_STORE: usize = 2;
pub(super) const OWN_STORES: usize = 3;

/// The tensors of a finished result, and how they are written.
pub(crate) struct Finished {
    pub entries: Vec<Entry>,
    pub output: OutputLayout,
    /// What its store of alphas must hold.
    pub alphas: Vec<f64>,
}

/// One tensor of a result.
pub(super) enum Piece {
    Nothing,
    Whole(Entry),
    Factors(Product),
}
