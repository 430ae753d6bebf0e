//! Binds `require` and `warn`. Each is decided now if it can be, and otherwise left to the run.

use itertools::Itertools;

use super::{
    BindError, Shape,
    binder::{Binder, Lazy, placed},
};
use crate::{
    Binary, ColumnLevel, Kind, Known, NodeId, Op, Unary,
    language::{Term, uri},
};

impl Binder<'_> {
    pub(super) fn check(&mut self, term: &Term, op: &Op, operands: &[Lazy]) -> Lazy {
        let condition = operands[0].clone()?;
        let known = self.to.graph.numbers(condition.node);
        if known.is_some_and(|known| self.first_complaint(op, &[known]).is_none()) {
            return Ok(condition);
        }
        let nodes: Vec<_> = operands.iter().map(|it| it.clone().map(|it| it.node)).try_collect()?;
        let all: Option<Vec<_>> = nodes.iter().map(|&id| self.to.graph.numbers(id)).collect();
        match (all.and_then(|all| self.first_complaint(op, &all)), op) {
            (None, _) => self.leave_to_run(term, op, nodes)?,
            (Some(message), Op::Check { is_required: false, .. }) => self.warnings.push(message),
            (Some(_), _) if self.bindings.waives_requirements => {}
            (Some(message), _) => return Err(BindError::Failed(message)),
        }
        Ok(condition)
    }

    /// The message of a check whose operands are known, for the first row and tensor that it complains of.
    fn first_complaint(&self, op: &Op, operands: &[Known]) -> Option<String> {
        let (rows, tensors) = Known::size_of_all(operands);
        (0..rows).cartesian_product(0..tensors).find_map(|(row, tensor)| {
            let values = operands.iter().map(|it| it.get(row, tensor)).collect_vec();
            let mut message = op.complaint(&values)?;
            if tensors > 1 {
                message += &format!(", in tensor {:?}", self.bindings.tensors[tensor].name);
            }
            if rows > 1 {
                message += &format!(", for {}", self.bindings.row_names[row]);
            }
            Some(message)
        })
    }

    fn leave_to_run(&mut self, term: &Term, op: &Op, mut nodes: Vec<NodeId>) -> Lazy<()> {
        let Op::Check { is_required, message, .. } = op.clone() else {
            unreachable!("the caller matched the operator")
        };
        let is_one_number = |&id: &NodeId| {
            let node = &self.to.graph[id];
            node.kind == Kind::Scalar && node.level == ColumnLevel::None
        };
        if !nodes[1..].iter().all(is_one_number) {
            let problem =
                "where the data decide a check, each value in its message must be a scalar";
            return Err(BindError::Requirement(placed(term, problem)));
        }
        let names_place = !is_one_number(&nodes[0]);
        if names_place {
            nodes[0] = self.first_rows(nodes[0], is_required);
        }
        let op = Op::Check { is_required, message, names_place };
        self.to.shaped(op, nodes, Shape::SCALAR, term.scope);
        Ok(())
    }

    /// The operand of a check that names its place.
    fn first_rows(&mut self, condition: NodeId, is_required: bool) -> NodeId {
        let to = &mut self.to;
        let zero = to.constant(0.0);
        let mut complains = to.add(Op::Binary(Binary::NotEqual), vec![condition, zero]);
        if is_required {
            // A condition that is NaN has not been shown to be harmless.
            let size = to.add(Op::Unary(Unary::Abs), vec![condition]);
            let holds = to.add(Op::Binary(Binary::Greater), vec![size, zero]);
            complains = to.add(Op::Unary(Unary::Not), vec![holds]);
        }
        let each = self.for_each_tensor(complains);
        let to = &mut self.to;
        let none = to.constant(f64::INFINITY);
        if !to.graph[each].kind.has_rows() {
            let no_row = to.constant(-1.0);
            let marks = to.add(Op::Where, vec![each, no_row, none]);
            return self.for_each_tensor(marks);
        }
        let row = to.shaped(Op::Index, vec![], Shape::PER_ROW, 0);
        let rows = to.add(Op::Where, vec![each, row, none]);
        to.add(Op::across_rows(uri::MIN, false), vec![rows])
    }
}
