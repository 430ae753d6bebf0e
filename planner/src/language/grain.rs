//! Finds the values of a program that have one number for each tensor, whatever the job.

use std::collections::BTreeMap;

use super::{Program, Term, What};
use crate::{Op, Slot};

/// How finely a value varies along the columns. A value is as fine as its finest operand.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grain {
    #[default]
    Even,
    /// It is the same within each tensor, and is written and carried with a number for each column, as
    /// the results of `matches`, `tensor_size` and `tensor_kth` are.
    Expanded,
    /// It is written and carried with one number for each tensor.
    Tensor,
    Column,
}

impl Program {
    /// That of each term.
    pub(crate) fn grains(&self) -> Vec<Grain> {
        let mut slots = BTreeMap::<Slot, Grain>::new();
        loop {
            let known = slots.clone();
            let mut grains = Vec::with_capacity(self.terms.len());
            for term in &self.terms {
                let mut grain = grain_of(term, &grains);
                if let Some(slot) = slot_of(term) {
                    let of_slot = slots.entry(slot).or_default();
                    *of_slot = grain.max(*of_slot);
                    grain = *of_slot;
                }
                grains.push(grain);
            }
            if slots == known {
                return grains;
            }
        }
    }
}

fn slot_of(term: &Term) -> Option<Slot> {
    match &term.what {
        What::Op(op) => op.slot(),
        &What::Head(slot) => slot,
        _ => None,
    }
}

/// `earlier` has the grains of the terms before it.
fn grain_of(term: &Term, earlier: &[Grain]) -> Grain {
    match term.what {
        _ if !term.kind.has_columns() => Grain::Even,
        _ if term.extra.is_some() => Grain::Column,
        What::Op(Op::Input(_) | Op::Index | Op::Random | Op::Gaussian(_))
        | What::Op(Op::Scatter | Op::AcrossExtra { .. })
        | What::Matrix(_)
        | What::Top
        | What::AlongLines(_) => Grain::Column,
        What::Matches(_) | What::TensorSize | What::LineSize | What::Kth { .. } => Grain::Expanded,
        What::WithinTensors(_) | What::Question(_) => Grain::Tensor,
        _ => term.operands.iter().map(|&operand| earlier[operand]).max().unwrap_or_default(),
    }
}
