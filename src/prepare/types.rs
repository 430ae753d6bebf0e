//! The dtype of each value in each band, and what the registry says of each aggregate.
//!
//! An input keeps its dtype. Anything computed is i64 as long as it is made exactly from integers,
//! and f64 otherwise.

use std::collections::BTreeMap;

use aggplan_aggregators::{Description, Intrinsic, Registry, ResultKind, TensorSpec};
use aggplan_planner::{AggregateInfo, Binary, Domain, Graph, NodeId, Op, WithinRow};
use itertools::Itertools;

use super::layout::Layout;
use crate::{DType, Result, Tensor, error::invalid, source::View};

/// From here on, a whole f64 need not be the integer that was meant.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

pub(crate) struct Types {
    /// For each node, a dtype for each band, or just one if it has no columns.
    dtypes: Vec<Vec<DType>>,
    /// For each aggregate across rows, likewise.
    descriptions: BTreeMap<NodeId, Vec<Description>>,
}

impl Types {
    pub(super) fn infer(
        graph: &Graph,
        layout: &Layout,
        views: &[Option<View<'_>>],
        registry: &Registry,
        rows: impl Fn(Domain) -> u64,
    ) -> Result<Self> {
        let mut types = Self { dtypes: Vec::new(), descriptions: BTreeMap::new() };
        for id in graph.ids() {
            let node = &graph[id];
            let bands = 0..if node.kind.has_columns() { layout.bands.len() } else { 1 };
            let operands = graph.operands(id).collect_vec();
            let dtypes = match &node.op {
                Op::Input(input) => {
                    views[*input].as_ref().expect("a bound input has a view").dtypes.clone()
                }
                Op::AcrossRows { .. } => {
                    let describe = |band| {
                        registry.describe(&types.intrinsic(graph, id, band, 1), rows(node.domain))
                    };
                    // A band of another domain is never computed, and needs no aggregator that takes it.
                    let own = bands.clone().filter(|&band| {
                        !node.kind.has_columns() || layout.bands[band].domain == node.domain
                    });
                    let mut described: BTreeMap<_, _> = own
                        .map(|band| describe(band).map(|it| (band, it)))
                        .try_collect()
                        .map_err(|cause| invalid!("{}: {cause}", graph.placed_label(id)))?;
                    let unused = Description::new(aggplan_aggregators::Size::new(0, 0), 0.0);
                    let descriptions = bands
                        .map(|band| described.remove(&band).unwrap_or(unused.clone()))
                        .collect_vec();
                    let dtypes =
                        descriptions.iter().enumerate().map(
                            |(band, description)| match description.result {
                                ResultKind::Integer
                                    if types.of(operands[0], band) == DType::U64 =>
                                {
                                    DType::U64
                                }
                                ResultKind::Integer | ResultKind::Count => DType::I64,
                                _ => DType::F64,
                            },
                        );
                    let dtypes = dtypes.collect();
                    types.descriptions.insert(id, descriptions);
                    dtypes
                }
                Op::WithinRow(op) => {
                    let swept = layout.swept(node.domain);
                    let is_exact = !swept.is_empty()
                        && swept.iter().all(|&band| types.are_integers(graph, &operands, band));
                    let is_unsigned =
                        |&band: &usize| operands.iter().all(|&id| types.of(id, band) == DType::U64);
                    vec![match op {
                        WithinRow::ArgMin => DType::I64,
                        WithinRow::Norm => DType::F64,
                        _ if is_exact && operands.len() == 1 && swept.iter().all(is_unsigned) => {
                            DType::U64
                        }
                        _ => exact_if(is_exact),
                    }]
                }
                Op::Output(_) => types.dtypes[operands[0]].clone(),
                op => bands
                    .map(|band| {
                        exact_if(keeps_integers(op) && types.are_integers(graph, &operands, band))
                    })
                    .collect(),
            };
            types.dtypes.push(dtypes);
        }
        Ok(types)
    }

    pub fn of(&self, id: NodeId, band: usize) -> DType {
        let dtypes = &self.dtypes[id];
        dtypes[band.min(dtypes.len() - 1)]
    }

    pub fn description(&self, id: NodeId, band: usize) -> Option<&Description> {
        self.descriptions.get(&id).map(|bands| &bands[band.min(bands.len() - 1)])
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

    /// What the registry is asked for, to aggregate `width` columns of a band.
    pub fn intrinsic(&self, graph: &Graph, id: NodeId, band: usize, width: usize) -> Intrinsic {
        let Op::AcrossRows { uri, is_weighted, parameters } = &graph[id].op else {
            unreachable!("only an aggregate across rows has an intrinsic")
        };
        let mut operands =
            graph.operands(id).map(|operand| (self.of(operand, band), graph.constant(operand)));
        let spec = |name, (dtype, _), shape: &[usize]| TensorSpec::new(name, dtype, shape);
        let values = operands.next().expect("an aggregate has values");
        let mut intrinsic = Intrinsic::new(uri)
            .input(spec("values", values, &[width]))
            .output(spec("result", values, &[width]));
        intrinsic.inputs.extend(
            operands
                .by_ref()
                .take((*is_weighted).into())
                .map(|weights| spec("weight", weights, &[])),
        );
        let numbers =
            operands.map(|(_, value)| Tensor::scalar(value.expect("parameters are constants")));
        intrinsic
            .parameters
            .extend(parameters.iter().zip(numbers).map(|(name, number)| number.named(name)));
        intrinsic
    }

    /// The descriptions as the planner takes them.
    pub(super) fn catalog(
        &self,
        graph: &Graph,
        layout: &Layout,
    ) -> BTreeMap<NodeId, Vec<AggregateInfo>> {
        let infos = self.descriptions.iter().map(|(&id, descriptions)| {
            let bands =
                if graph[id].kind.has_columns() { layout.swept(graph[id].domain) } else { vec![0] };
            let info = |band: usize| {
                let it = &descriptions[band];
                let takes_floats =
                    graph.operands(id).take(1).all(|values| self.of(values, band).is_float());
                AggregateInfo {
                    mergeable: it.mergeable,
                    fixed_bytes: it.state.fixed,
                    column_bytes: it.state.per_column,
                    scratch_bytes: it.scratch_bytes,
                    result_bytes: if takes_floats && it.result == ResultKind::Fraction {
                        8
                    } else {
                        24
                    },
                    reads_tiles_in_place: it.reads_tiles_in_place,
                    operations: it.operations,
                }
            };
            (id, bands.into_iter().map(info).collect())
        });
        infos.collect()
    }
}

fn exact_if(is_exact: bool) -> DType {
    if is_exact { DType::I64 } else { DType::F64 }
}

fn keeps_integers(op: &Op) -> bool {
    match op {
        Op::Unary(op) => op.apply_exactly(1).is_some(),
        Op::Binary(op) => Binary::apply_exactly(*op, 1, 1).is_some(),
        _ => true,
    }
}
