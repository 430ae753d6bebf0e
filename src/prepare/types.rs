//! The dtype of each value in each band, and what the registry says of each aggregate.
//!
//! An input keeps its dtype. Anything computed is i64 as long as it is made exactly from integers,
//! and f64 otherwise.

use std::collections::{BTreeMap, BTreeSet};

use aggplan_aggregators::{Description, Intrinsic, Registry, ResultKind, Size, TensorSpec};
use aggplan_planner::{Binary, Domain, Graph, Kind, NodeId, Op, Slot, WithinRow};
use itertools::Itertools;

use super::{Rows, catalog::as_held};
use crate::{DType, Result, Tensor, error::invalid, layout::Layout, tensors::View};

/// A group may have any number of rows, and a sorting network needs the most room at this many.
const ROWS_OF_A_NETWORK: u64 = aggplan_aggregators::internal::MOST_NETWORK_ROWS as u64;
/// From here on, a whole f64 need not be the integer that was meant.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;

#[derive(Default)]
pub(crate) struct Types {
    /// For each node, a dtype for each band, or just one if it has no columns.
    pub dtypes: Vec<Vec<DType>>,
    /// For each aggregate across rows, likewise, and with that of its aggregator in rounds.
    pub(super) descriptions: BTreeMap<NodeId, Vec<(Description, Option<Description>)>>,
    /// The bands in which a slot holds floats. It holds integers only if it gets nothing else.
    float_slots: BTreeSet<(Slot, usize)>,
    /// The aggregates that pass over the stack's missing values.
    pub masked: BTreeSet<NodeId>,
}

impl Types {
    pub(super) fn infer(
        graph: &Graph,
        layout: &Layout,
        views: &[Option<View<'_>>],
        registry: &Registry,
        rows: impl Fn(Domain) -> u64,
        masked: BTreeSet<NodeId>,
    ) -> Result<Self> {
        let mut types = Self { masked, ..Self::default() };
        loop {
            let known = types.float_slots.len();
            types.dtypes.clear();
            for id in graph.ids() {
                let dtypes = match &graph[id].op {
                    Op::Input(input) => {
                        views[*input].as_ref().expect("a bound input has a view").dtypes.clone()
                    }
                    Op::AcrossRows { .. } => {
                        types.describe(graph, id, layout, registry, rows(graph[id].domain))?
                    }
                    _ => types.of_operation(graph, id, layout),
                };
                types.dtypes.push(dtypes);
            }
            if types.float_slots.len() == known {
                return Ok(types);
            }
        }
    }

    /// With dtypes that are known, and the descriptions of only the aggregates among some nodes.
    pub fn of_pass(
        dtypes: Vec<Vec<DType>>,
        (graph, layout): (&Graph, &Layout),
        registry: &Registry,
        rows: &Rows,
        nodes: &[NodeId],
    ) -> Result<Self> {
        let mut types = Self { dtypes, ..Self::default() };
        for &id in nodes.iter().filter(|&&id| matches!(graph[id].op, Op::AcrossRows { .. })) {
            types.describe(graph, id, layout, registry, rows.of(graph[id].domain).len())?;
        }
        Ok(types)
    }

    fn describe(
        &mut self,
        graph: &Graph,
        id: NodeId,
        layout: &Layout,
        registry: &Registry,
        rows: u64,
    ) -> Result<Vec<DType>> {
        let (node, values) =
            (&graph[id], graph.operands(id).next().expect("an aggregate has values"));
        let describe = |band: usize| {
            // A band of another domain is never computed, and needs no aggregator that takes it.
            if node.kind.has_columns() && layout.bands[band].domain != node.domain {
                return Ok((Description::new(Size::new(0, 0), 0.0), None));
            }
            let mut intrinsic = self.intrinsic(graph, id, band, 1);
            let mut description = registry.describe(&intrinsic, rows)?;
            let (is_grouped, is_masked) = (
                matches!(node.op, Op::AcrossRows { is_grouped: true, .. }),
                self.masked.contains(&id),
            );
            if is_grouped || is_masked {
                let fewer = registry.describe(&intrinsic, rows.min(ROWS_OF_A_NETWORK));
                description.scratch_bytes =
                    fewer.map_or(0, |it| it.scratch_bytes).max(description.scratch_bytes);
            }
            let in_rounds = description.in_rounds.clone().filter(|_| !is_grouped).map(|uri| {
                intrinsic.uri = uri;
                registry.describe(&intrinsic, rows)
            });
            let held =
                |description| as_held(description, is_grouped.then(|| node.breadth()), is_masked);
            Ok((held(description), in_rounds.transpose()?.map(held)))
        };
        let descriptions: Vec<_> =
            (0..bands(graph, id, layout)).map(describe).try_collect().map_err(
                |cause: aggplan_aggregators::Error| invalid!("{}: {cause}", graph.placed_label(id)),
            )?;
        let dtypes = descriptions.iter().enumerate().map(|(band, (description, _))| {
            match description.result {
                ResultKind::Integer if self.of(values, band) == DType::U64 => DType::U64,
                ResultKind::Integer | ResultKind::Count => DType::I64,
                _ => DType::F64,
            }
        });
        let dtypes = dtypes.collect();
        self.descriptions.insert(id, descriptions);
        Ok(dtypes)
    }

    fn of_operation(&mut self, graph: &Graph, id: NodeId, layout: &Layout) -> Vec<DType> {
        let (node, operands, bands) =
            (&graph[id], graph.operands(id).collect_vec(), 0..bands(graph, id, layout));
        if let Some(slot) = node.op.slot() {
            let fills = |&it: &NodeId| {
                graph[it].op == Op::Enter(slot) || it == id && node.op == Op::Next(slot)
            };
            for (value, band) in graph
                .ids()
                .filter(fills)
                .flat_map(|it| graph.operands(it))
                .collect_vec()
                .into_iter()
                .cartesian_product(bands.clone())
            {
                if value >= id || self.of(value, band).is_float() {
                    self.float_slots.insert((slot, band));
                }
            }
            return bands.map(|band| exact_if(!self.float_slots.contains(&(slot, band)))).collect();
        }
        let dtype = match &node.op {
            Op::Output(_) => return self.dtypes[operands[0]].clone(),
            Op::WithinRow(WithinRow::ArgMin)
            | Op::AlongExtra(WithinRow::ArgMin)
            | Op::Index
            | Op::Rank => DType::I64,
            Op::WithinRow(WithinRow::Norm)
            | Op::AlongExtra(WithinRow::Norm)
            | Op::Pairs(_)
            | Op::Kth { .. }
            | Op::Random => DType::F64,
            Op::Gather if node.kind == Kind::PerColumn => DType::F64,
            Op::WithinRow(_) => {
                let swept = layout.swept(node.domain);
                let is_exact = !swept.is_empty()
                    && swept.iter().all(|&band| self.are_integers(graph, &operands, band));
                let is_unsigned =
                    |&band: &usize| operands.iter().all(|&id| self.of(id, band) == DType::U64);
                if is_exact && operands.len() == 1 && swept.iter().all(is_unsigned) {
                    DType::U64
                } else {
                    exact_if(is_exact)
                }
            }
            op => {
                return bands
                    .map(|band| {
                        exact_if(keeps_integers(op) && self.are_integers(graph, &operands, band))
                    })
                    .collect();
            }
        };
        vec![dtype; bands.len()]
    }

    pub fn of(&self, id: NodeId, band: usize) -> DType {
        let dtypes = &self.dtypes[id];
        dtypes[band.min(dtypes.len() - 1)]
    }

    pub fn description(&self, id: NodeId, band: usize) -> Option<&Description> {
        self.descriptions.get(&id).map(|bands| &bands[band.min(bands.len() - 1)].0)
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
        let Op::AcrossRows { uri, is_weighted, is_grouped, parameters } = &graph[id].op else {
            unreachable!("only an aggregate across rows has an intrinsic")
        };
        let mut operands =
            graph.operands(id).map(|operand| (self.of(operand, band), graph.constant(operand)));
        let spec = |name, (dtype, _), shape: &[usize]| TensorSpec::new(name, dtype, shape);
        let values = operands.next().expect("an aggregate has values");
        // The rule for carried tensors is one for integers.
        let uri = if graph[id].domain == Domain::Carried && values.0.is_float() {
            "federated_median"
        } else {
            uri
        };
        let mut intrinsic = Intrinsic::new(uri)
            .input(spec("values", values, &[width]))
            .output(spec("result", values, &[width]));
        intrinsic.inputs.extend(
            operands
                .by_ref()
                .take((*is_weighted).into())
                .map(|weights| spec("weight", weights, &[])),
        );
        let numbers = operands
            .skip((*is_grouped).into())
            .map(|(_, value)| Tensor::scalar(value.expect("parameters are constants")));
        intrinsic
            .parameters
            .extend(parameters.iter().zip(numbers).map(|(name, number)| number.named(name)));
        intrinsic
    }
}

fn bands(graph: &Graph, id: NodeId, layout: &Layout) -> usize {
    if graph[id].kind.has_columns() { layout.bands.len() } else { 1 }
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
