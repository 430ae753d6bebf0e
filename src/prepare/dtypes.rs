//! The dtype of each value in each band.
//!
//! An input keeps its dtype. Anything computed is i64 as long as it is made exactly from integers,
//! and f64 otherwise.

use aggplan_aggregators::ResultKind;
use aggplan_planner::{Binary, Fold, Graph, Kind, NodeId, Op};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{DType, layout::Layout};

/// From here on, a whole f64 need not be the integer that was meant.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

/// For each node so far, a dtype for each band, or just one if it has no columns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct DTypes(Vec<Vec<DType>>);

impl DTypes {
    pub fn push(&mut self, of_next_node: Vec<DType>) {
        self.0.push(of_next_node);
    }

    pub fn of(&self, id: NodeId, band: usize) -> DType {
        let dtypes = &self.0[id];
        dtypes[band.min(dtypes.len() - 1)]
    }

    /// Those of a node that is no input, no reduction and no part of a loop's slot.
    pub fn of_operation(&self, graph: &Graph, layout: &Layout, id: NodeId) -> Vec<DType> {
        let node = &graph[id];
        let operands = graph.operands(id).collect_vec();
        let of_band = |band| match &node.op {
            Op::Expand => self.of(operands[0], 0),
            Op::AlongExtra(Fold::ArgMin) | Op::Index | Op::Rank => DType::I64,
            Op::AlongExtra(Fold::Norm)
            | Op::List { .. }
            | Op::Random
            | Op::Gaussian(_)
            | Op::AlongLines(_)
            | Op::AcrossExtra { .. }
            | Op::GatherColumns
            | Op::ScatterColumns
            | Op::Product
            | Op::Dense(_)
            | Op::UpTo => DType::F64,
            Op::Scatter if node.kind == Kind::Stack => DType::F64,
            Op::Gather if node.kind == Kind::PerColumn => DType::F64,
            op => exact_if(keeps_integers(op) && self.are_integers(graph, &operands, band)),
        };
        match node.op {
            Op::Output(_) => self.0[operands[0]].clone(),
            _ => (0..band_count(graph, layout, id)).map(of_band).collect(),
        }
    }

    /// That of an aggregate across rows of these values.
    pub fn across_rows(&self, values: NodeId, band: usize, result: ResultKind) -> DType {
        match result {
            ResultKind::Integer if self.of(values, band) == DType::U64 => DType::U64,
            ResultKind::Integer | ResultKind::Count => DType::I64,
            _ => DType::F64,
        }
    }

    /// That of a reduction within rows, whose terms are made of these operands in these bands.
    pub fn within_rows(
        &self,
        graph: &Graph,
        operands: &[NodeId],
        bands: &[usize],
        result: ResultKind,
    ) -> DType {
        let is_exact =
            !bands.is_empty() && bands.iter().all(|&band| self.are_integers(graph, operands, band));
        let is_unsigned = |values| bands.iter().all(|&band| self.of(values, band) == DType::U64);
        match (result, operands) {
            (ResultKind::Integer, &[values]) if is_exact && is_unsigned(values) => DType::U64,
            (ResultKind::Integer, _) => exact_if(is_exact),
            (ResultKind::Count, _) => DType::I64,
            _ => DType::F64,
        }
    }

    /// A whole constant goes along with integers, but makes none by itself.
    fn are_integers(&self, graph: &Graph, operands: &[NodeId], band: usize) -> bool {
        let is_integer = |id: NodeId| !self.of(id, band).is_float();
        let is_whole = |id| {
            graph
                .constant(id)
                .is_some_and(|value| value.fract() == 0.0 && value.abs() < FIRST_INEXACT)
        };
        operands.iter().any(|&id| is_integer(id))
            && operands.iter().all(|&id| is_integer(id) || is_whole(id))
    }
}

/// How many dtypes a node has.
pub(super) fn band_count(graph: &Graph, layout: &Layout, id: NodeId) -> usize {
    if graph[id].kind.has_columns() { layout.bands.len() } else { 1 }
}

pub(super) fn exact_if(is_exact: bool) -> DType {
    if is_exact { DType::I64 } else { DType::F64 }
}

fn keeps_integers(op: &Op) -> bool {
    match op {
        Op::Unary(op) => op.apply_exactly(1).is_some(),
        Op::Binary(op) => Binary::apply_exactly(*op, 1, 1).is_some(),
        _ => true,
    }
}
