//! Binds the operations that must see every place of their first operand, even if all hold the same.

use itertools::Itertools;

use super::{
    BindError, Shape,
    binder::{Binder, BoundTerm, Lazy, placed},
};
use crate::{
    Binary, Extra, Fold, Kind, NodeId, Op,
    language::{ExtraAxis, Grain, Term, uri},
};

impl Binder<'_> {
    pub(super) fn reduction(
        &mut self,
        term: &Term,
        op: &Op,
        values: &[BoundTerm],
        extra: Option<Extra>,
    ) -> Lazy<NodeId> {
        let mut nodes = values.iter().map(|value| value.node).collect_vec();
        let shape_of = |operand: usize| Shape {
            kind: self.program.terms[term.operands[operand]].kind,
            extra: values[operand].extra,
        };
        if let Some(extreme) = self.extreme_of_list(term, op, nodes[0]) {
            return Ok(self.to.constant(extreme));
        }
        let shape = Shape { kind: term.kind, extra };
        let is_for_each_tensor = self.grains[term.operands[0]] == Grain::Tensor
            && matches!(op, Op::AcrossRows { is_grouped: false, .. })
            && extra.is_none()
            && self.to.is_even_in_tensors(nodes[0]);
        if is_for_each_tensor {
            let each = self.to.unexpanded(nodes[0]);
            let level = self.to.graph[each].level;
            nodes[0] = match self.to.graph[each].kind {
                Kind::PerRow => each,
                _ => self.to.leveled(Op::Spread, vec![each], Kind::PerRow, level, 0),
            };
            let each = self.across_rows(term, op, nodes, shape)?;
            return Ok(self.to.expanded(each));
        }
        nodes[0] = self.to.spread(nodes[0], shape_of(0));
        Ok(match op {
            Op::Gather if term.kind == Kind::PerRow => {
                let pairs = self.to.gather(nodes[0], self.bindings.rows);
                self.to.shaped(Op::Scatter, vec![pairs], shape, 0)
            }
            Op::Gather => self.to.gather(nodes[0], self.bindings.rows),
            Op::Scatter => self.to.shaped(Op::Scatter, nodes, Shape::plain(term.kind), 0),
            Op::Rank => {
                for node in &mut nodes {
                    *node = self.to.spread(*node, shape);
                }
                self.to.add(Op::Rank, nodes)
            }
            Op::AcrossRows { .. } => self.across_rows(term, op, nodes, shape)?,
            Op::AcrossExtra { is_weighted, parameters, .. } => {
                if *is_weighted {
                    let places = Shape { kind: Kind::Scalar, extra: values[0].extra };
                    nodes[1] = self.to.spread(nodes[1], places);
                }
                self.need_known(term, parameters, &nodes)?;
                self.to.add(op.clone(), nodes)
            }
            _ if op.is_pairwise() => {
                nodes[1] = self.to.spread(nodes[1], shape_of(1));
                self.to.add(op.clone(), nodes)
            }
            _ => self.to.add(op.clone(), nodes),
        })
    }

    /// The least or the greatest number of a list is known, so that a `require` of it needs no data.
    fn extreme_of_list(&self, term: &Term, op: &Op, operand: NodeId) -> Option<f64> {
        let better = match op {
            Op::AlongExtra(Fold::Min) => Binary::Minimum,
            Op::AlongExtra(Fold::Max) => Binary::Maximum,
            _ => return None,
        };
        if self.program.terms[term.operands[0]].extra != Some(ExtraAxis::List) {
            return None;
        }
        let Some(numbers) = self.to.graph.list(operand) else {
            return self.to.graph.constant(operand);
        };
        numbers.iter().map(|number| number.get()).reduce(|best, next| better.apply(best, next))
    }

    /// `nodes` are the values, any weights, any group numbers, and then the parameters.
    fn across_rows(
        &mut self,
        term: &Term,
        op: &Op,
        mut nodes: Vec<NodeId>,
        shape: Shape,
    ) -> Lazy<NodeId> {
        let &Op::AcrossRows { ref uri, is_weighted, is_grouped, ref parameters } = op else {
            unreachable!("the caller matched the operator")
        };
        if is_weighted && self.weighs_alike(uri, nodes[1]) {
            nodes.remove(1);
            let plain = Op::AcrossRows {
                uri: uri.clone(),
                is_weighted: false,
                is_grouped,
                parameters: parameters.clone(),
            };
            return self.across_rows(term, &plain, nodes, shape);
        }
        if is_weighted && (uri == uri::WEIGHTED_MEAN || uri == uri::EXACT_MEAN) {
            nodes[1] = self.scaled_weights(nodes[1]);
        }
        let first_parameter = nodes.len() - parameters.len();
        for node in &mut nodes[1..first_parameter] {
            *node = self.to.spread(*node, Shape::PER_ROW);
        }
        self.need_known(term, parameters, &nodes)?;
        let lists = nodes[first_parameter..].iter().map(|&node| self.to.graph[node].extra);
        let list = self.agreed(term, lists)?;
        if !is_grouped {
            return Ok(self.to.add(op.clone(), nodes));
        }
        if let Some(groups) = shape.extra {
            let extra = match list {
                Some(Extra::List { parameter, length, .. }) => {
                    Extra::List { parameter, length, groups: Some(groups.length()) }
                }
                _ => groups,
            };
            return Ok(self.to.shaped(op.clone(), nodes, Shape { extra: Some(extra), ..shape }, 0));
        }
        // The job gives no keys, so all rows are one group.
        nodes.remove(first_parameter - 1);
        let ungrouped = Op::AcrossRows {
            uri: uri.clone(),
            is_weighted,
            is_grouped: false,
            parameters: parameters.clone(),
        };
        Ok(self.to.add(ungrouped, nodes))
    }

    /// Whether an order statistic has the same result without these weights. A greater one repeats each row.
    fn weighs_alike(&self, uri: &str, weights: NodeId) -> bool {
        let greatest = match uri {
            uri::MEDIAN => f64::MAX,
            uri::QUANTILE => 1.0,
            _ => return false,
        };
        self.to.graph.constant(weights).is_some_and(|weight| weight > 0.0 && weight <= greatest)
    }

    /// Refuses parameters that depend on the data. They are the last of the nodes.
    fn need_known(&self, term: &Term, parameters: &[String], nodes: &[NodeId]) -> Lazy<()> {
        for (name, &node) in parameters.iter().zip(&nodes[nodes.len() - parameters.len()..]) {
            if self.to.graph.constant(node).is_none() && self.to.graph.list(node).is_none() {
                return Err(BindError::NotConstant(placed(term, &format!("`{name}`"))));
            }
        }
        Ok(())
    }

    /// The weights of a mean, times the job's scale for them if they are an input that has one.
    fn scaled_weights(&mut self, weights: NodeId) -> NodeId {
        let Op::Input(input) = self.to.graph[weights].op else { return weights };
        let Some(&scale) = self.bindings.weight_scales.get(&input) else { return weights };
        let scale = self.to.constant(scale);
        self.to.add(Op::Binary(Binary::Multiply), vec![weights, scale])
    }
}
