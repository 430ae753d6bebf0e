//! The reductions within rows, as nodes of a graph name them.

use serde::{Deserialize, Serialize};

use crate::{Binary, ColumnLevel};

/// A reduction within each row, or within each tensor of it.
///
/// The operands of its node are those of its terms, and then its parameters. A parameter has one
/// number for each of its results.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RowReduction {
    /// The name of its reducer in the registry.
    pub name: String,
    /// What is left of the columns: nothing, or the tensors.
    pub level: ColumnLevel,
    /// What it reduces.
    pub terms: TermKind,
}

/// What a [`RowReduction`] reduces.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TermKind {
    /// The values of one operand.
    Values,
    /// The results of this operator on two operands, which the reducer works out itself.
    Fused(Binary),
    /// Each row of a stack together with each row of a `per_column` value, its partners.
    Pairs,
}

/// The reducers of which the planner knows the algebra.
pub(crate) mod names {
    pub const SUM: &str = "sum";
    pub const NORM: &str = "norm";
    pub const MIN: &str = "min";
    pub const MAX: &str = "max";
    pub const KTH: &str = "kth";
    pub const CUT: &str = "cut";
    pub const DOT: &str = "dot";
    pub const SQUARED_DISTANCE: &str = "sqdist";
}

impl RowReduction {
    /// One of the values of whole rows.
    pub(crate) fn of_rows(name: &str) -> Self {
        Self { name: name.into(), level: ColumnLevel::None, terms: TermKind::Values }
    }

    /// One of whole rows with each of their partners.
    pub(crate) fn of_pairs(name: &str) -> Self {
        Self { terms: TermKind::Pairs, ..Self::of_rows(name) }
    }

    /// How many operands its terms are made of.
    pub fn operand_count(&self) -> usize {
        if self.terms == TermKind::Values { 1 } else { 2 }
    }

    /// Whether it has a result for each tensor.
    pub fn is_within_tensors(&self) -> bool {
        self.level != ColumnLevel::None
    }

    /// Its function in the language.
    pub(crate) fn function(&self) -> String {
        match self.terms {
            TermKind::Pairs => self.name.clone(),
            _ if self.is_within_tensors() => format!("tensor_{}", self.name),
            _ => format!("row_{}", self.name),
        }
    }
}
