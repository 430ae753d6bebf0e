//! Loops that end for each tensor apart.
//!
//! Such a loop carries which tensors have ended, and every variable keeps its value in those. It runs until
//! all have. So a sweep by tensors, which sees only some of them at a time, gives the same result.

use super::{ProgramBuilder, What, expression::DynamicExpr, flow_state::Assignment};
use crate::{Binary, Kind, Op};

impl ProgramBuilder {
    /// Refuses what can be no condition of a loop: it is a scalar, or a `per_column` that ends each tensor
    /// in all of whose values it holds.
    pub(super) fn need_condition(&self, condition: DynamicExpr<'_>) {
        if condition.kind() != Kind::PerColumn || condition.extra().is_some() {
            self.need_scalar("the condition", condition);
        }
    }

    /// What ends the innermost loop, whose body is built and says to stop where `until` holds.
    pub(super) fn ending<'b>(&'b self, until: DynamicExpr<'b>) -> DynamicExpr<'b> {
        self.need_condition(until);
        let at_once = self.flow.borrow().loops.last().and_then(|open| open.stops_at_once);
        if until.kind() != Kind::PerColumn && at_once.is_none() {
            return until;
        }
        let until = self.operation(Op::Spread, &[until], Kind::PerColumn);
        let changed = self.changed_variables();
        let mut first = until.tensor_size().binary(Binary::Equal, 0.0);
        if let Some(at_once) = at_once {
            first = first.binary(Binary::Or, holds_throughout(self.expression(at_once)));
        }
        let ended = self.new_variable("(ended)");
        self.set_before_loop(ended, Some(first));
        let had_ended = self.get(ended).expect("it has a value");
        for variable in changed {
            self.keep_where(had_ended, variable);
        }
        let has_ended = had_ended.binary(Binary::Or, holds_throughout(until));
        self.set(ended, has_ended);
        has_ended
    }

    /// Those that the body of the innermost loop has set.
    fn changed_variables(&self) -> Vec<usize> {
        let flow = self.flow.borrow();
        let is_changed =
            |it: &Option<Assignment>| it.is_some_and(|it| it.depth == flow.loops.len());
        (0..flow.assignments.len())
            .filter(|&variable| is_changed(&flow.assignments[variable]))
            .collect()
    }

    /// Gives a variable a value, or none, as if the program had done so before the innermost loop.
    fn set_before_loop(&self, variable: usize, value: Option<DynamicExpr<'_>>) {
        let flow = &mut *self.flow.borrow_mut();
        let assignment =
            value.map(|value| Assignment { term: value.id, depth: flow.loops.len() - 1 });
        flow.assignments[variable] = assignment;
        let before = &mut flow.loops.last_mut().expect("a loop was begun").before;
        before.resize(flow.assignments.len(), None);
        before[variable] = assignment;
    }

    /// Has a variable keep the value that it had at the head of the iteration, where `condition` holds.
    fn keep_where(&self, condition: DynamicExpr<'_>, variable: usize) {
        let new = self.get(variable).expect("the body has set it");
        let flow = self.flow.borrow();
        let open = flow.loops.last().expect("a loop was begun");
        let is_read = open.heads.contains_key(&variable);
        let before = open.before.get(variable).copied().flatten();
        drop(flow);
        let kind = new.kind().join(Kind::PerColumn);
        let is_alike = |old: DynamicExpr<'_>| {
            old.extra() == new.extra()
                && kind.join(old.kind()) == kind
                && !matches!(old.what(), What::Unset)
        };
        if is_read || before.is_some_and(|it| is_alike(self.expression(it.term))) {
            self.flow.borrow_mut().assignments[variable] = before;
        } else if new.extra().is_none() {
            let zeros = self.operation(Op::Spread, &[self.constant(0.0).dynamic()], kind);
            self.set_before_loop(variable, Some(zeros));
        } else {
            // Nothing gives the length of its groups before the loop, so it has no value after it.
            return self.set_before_loop(variable, None);
        }
        let old = self.get(variable).expect("it has a value before the loop");
        self.set(variable, self.element_wise(Op::Where, &[condition, old, new]));
    }
}

/// 1 in each tensor in which no value is 0.
fn holds_throughout(condition: DynamicExpr<'_>) -> DynamicExpr<'_> {
    condition.binary(Binary::NotEqual, 0.0).tensor_min()
}
