//! Variables, loops and branches.
//!
//! A body is built once. A variable that it reads before it sets it gets a head, which becomes a
//! carried value if the body turns out to set the variable, and otherwise stands for the old value.

use std::{collections::BTreeMap, marker::PhantomData};

use super::{
    Axes, Expr, Join, Operand, Program, ProgramBuilder, ProgramError, Scalar, What,
    error::abridged,
    expression::DynamicExpr,
    flow_state::{Assignment, Assignments, FlowState, OpenLoop, Position},
};
use crate::{Kind, Op, Slot};

/// A value of kind `K` that loops and branches can change.
#[derive(Debug, Clone, Copy)]
pub struct Variable<'b, K> {
    builder: &'b ProgramBuilder,
    index: usize,
    axes: PhantomData<K>,
}

/// All that a builder needs to go back to an earlier point.
pub(super) struct Mark {
    flow: FlowState,
    terms: usize,
    loops: usize,
    aggregates: usize,
}

/// An `if` whose sides are being built.
pub(super) struct OpenBranch<'b> {
    condition: DynamicExpr<'b>,
    place: Option<String>,
    /// The guard of the side on which the condition holds.
    guard: usize,
    outer_guard: Option<usize>,
    before: Assignments,
}

/// A variable to which a loop's body gave more axes than it had before the loop.
pub(super) struct Widened {
    pub variable: usize,
    pub kind: Kind,
}

/// A variable that a loop changes.
struct LoopVariable<'b> {
    variable: usize,
    slot: Slot,
    /// Its value before the loop.
    entry: DynamicExpr<'b>,
    /// Its value at the end of an iteration.
    next: DynamicExpr<'b>,
}

impl<'b, K: Axes> Variable<'b, K> {
    /// Its value at this point.
    pub fn get(self) -> Expr<'b, K> {
        self.builder.get_or_unset(self.index).cast()
    }

    /// Gives it another value, which has no more axes.
    pub fn set<O: Operand<'b>>(self, value: O)
    where
        K: Join<O::Axes, Joined = K>,
    {
        let builder = self.builder;
        let value = value.into_expr(builder).dynamic();
        let kind = match builder.get(self.index) {
            Some(old) => old.kind().join(value.kind()),
            None => value.kind(),
        };
        let spread = builder.operation(Op::Spread, &[value], kind);
        builder.set(self.index, spread.with_extra(value.extra()));
    }
}

impl ProgramBuilder {
    /// Makes a variable with its first value.
    pub fn variable<'b, O: Operand<'b>>(&'b self, name: &str, value: O) -> Variable<'b, O::Axes> {
        let variable =
            Variable { builder: self, index: self.new_variable(name), axes: PhantomData };
        let value = value.into_expr(self).dynamic();
        self.set(variable.index, self.element_wise(Op::Spread, &[value]));
        variable
    }

    /// Runs `body` `count` times, which may be 0.
    pub fn repeat<'b>(&'b self, count: impl Operand<'b>, body: impl FnOnce()) {
        self.begin_loop(count.into_expr(self).dynamic(), None);
        body();
        self.end_loop(None, None);
    }

    /// Runs `body` at most `count` times, which may be infinite, and until the scalar that it
    /// returns is not 0. A `per_column` ends the loop for each tensor in which it is nowhere 0.
    pub fn repeat_until<'b, K: Axes>(
        &'b self,
        count: impl Operand<'b>,
        body: impl FnOnce() -> Expr<'b, K>,
    ) {
        self.begin_loop(count.into_expr(self).dynamic(), None);
        self.end_loop(Some(self.ending(body().dynamic())), None);
    }

    /// Runs `body` at most `count` times, which may be infinite, and while the scalar `condition`,
    /// which is tested before each iteration, is not 0. A `per_column` ends the loop for each tensor in
    /// which it is 0 throughout.
    pub fn repeat_while<'b, K: Axes>(
        &'b self,
        count: impl Operand<'b>,
        condition: impl Fn() -> Expr<'b, K>,
        body: impl FnOnce(),
    ) {
        let is_entered = self.between_iterations(true, &condition).dynamic();
        self.begin_loop(count.into_expr(self).dynamic(), Some(is_entered));
        body();
        let until = !self.between_iterations(false, &condition).dynamic();
        self.end_loop(Some(self.ending(until)), None);
    }

    /// The number of iterations that the innermost loop has finished.
    pub fn iteration(&self) -> Expr<'_, Scalar> {
        if !self.has_iteration() {
            self.refuse(ProgramError::new("`iteration` is used outside any loop"));
        }
        let fixed = self.flow.borrow().iteration;
        match fixed {
            Some(id) => self.expression(id).cast(),
            None => self.operation(Op::Iteration, &[], Kind::Scalar).cast(),
        }
    }

    /// Runs `yes` if a scalar that is known before any data is read is not 0, and otherwise `no`.
    pub fn branch<K: Axes>(&self, condition: Expr<'_, K>, yes: impl FnOnce(), no: impl FnOnce()) {
        let branch = self.begin_branch(condition.dynamic(), None);
        yes();
        let after_yes = self.begin_else(&branch);
        no();
        self.end_branch(&branch, &after_yes);
    }

    pub(super) fn has_iteration(&self) -> bool {
        let flow = self.flow.borrow();
        flow.iteration.is_some() || !flow.loops.is_empty()
    }

    pub(super) fn expression(&self, id: usize) -> DynamicExpr<'_> {
        Expr::new(self, id, self.edit(|program| program.terms[id].kind))
    }

    pub(super) fn new_variable(&self, name: &str) -> usize {
        let flow = &mut *self.flow.borrow_mut();
        flow.names.push(name.into());
        flow.assignments.push(None);
        flow.names.len() - 1
    }

    pub(super) fn variable_named(&self, name: &str) -> Option<DynamicExpr<'_>> {
        let index = self.flow.borrow().names.iter().rposition(|other| other == name)?;
        self.get(index)
    }

    pub(super) fn set(&self, variable: usize, value: DynamicExpr<'_>) {
        let flow = &mut *self.flow.borrow_mut();
        let term = value.named(&flow.names[variable]).id;
        flow.assignments[variable] = Some(Assignment { term, depth: flow.loops.len() });
    }

    pub(super) fn forget(&self, variable: usize) {
        self.flow.borrow_mut().assignments[variable] = None;
    }

    /// A variable's value here, through a head in each loop that was begun since it was set.
    pub(super) fn get(&self, variable: usize) -> Option<DynamicExpr<'_>> {
        let flow = &mut *self.flow.borrow_mut();
        let Assignment { mut term, depth } = flow.assignments[variable]?;
        for open in &mut flow.loops[depth..] {
            let body = open.body();
            term = *open.heads.entry(variable).or_insert_with(|| {
                let entry = self.expression(term);
                let head = self.term_at(body, What::Head(None), vec![entry.id], entry.kind());
                head.with_extra(entry.extra()).named(&flow.names[variable]).id
            });
        }
        Some(self.expression(term))
    }

    fn get_or_unset(&self, variable: usize) -> DynamicExpr<'_> {
        self.get(variable).unwrap_or_else(|| self.unset(variable))
    }

    fn unset(&self, variable: usize) -> DynamicExpr<'_> {
        self.term(What::Unset, &[], Kind::Scalar).named(&self.flow.borrow().names[variable])
    }

    /// Builds a condition that is tested before the first iteration, or else before a later one.
    pub(super) fn between_iterations<T>(&self, is_first: bool, condition: impl FnOnce() -> T) -> T {
        let done = if is_first { self.constant(0.0) } else { self.iteration() + 1.0 };
        let outer = self.flow.borrow_mut().iteration.replace(done.id);
        let built = condition();
        self.flow.borrow_mut().iteration = outer;
        built
    }

    /// Puts the terms that follow under a further condition, and returns its guard.
    fn guard(&self, condition: DynamicExpr<'_>, is_branch: bool) -> usize {
        let guard = self.term(What::Guard { is_branch }, &[condition], Kind::Scalar).id;
        self.flow.borrow_mut().guard = Some(guard);
        guard
    }

    pub(super) fn begin_loop(&self, count: DynamicExpr<'_>, is_entered: Option<DynamicExpr<'_>>) {
        let mut is_entered = is_entered.unwrap_or_else(|| self.constant(1.0).dynamic());
        self.need_condition(is_entered);
        let mut stops_at_once = None;
        if is_entered.kind() == Kind::PerColumn {
            stops_at_once = Some((!is_entered).id);
            is_entered = self.constant(1.0).dynamic();
        }
        self.need_scalar("the count of a loop", count);
        let outer_guard = self.flow.borrow().guard;
        self.guard(count, false);
        let guard = self.guard(is_entered, false);
        let scope = self.edit(|program| {
            program.loops += 1;
            program.loops
        });
        let flow = &mut *self.flow.borrow_mut();
        flow.loops.push(OpenLoop {
            scope,
            guard,
            outer_guard,
            count: count.id,
            is_entered: is_entered.id,
            stops_at_once,
            before: flow.assignments.clone(),
            heads: BTreeMap::new(),
        });
        if flow.loops.len() > Program::MAX_LOOP_DEPTH || flow.iteration.take().is_some() {
            let limit = Program::MAX_LOOP_DEPTH;
            let mistake =
                format!("loops nest at most {limit} deep, and not in the condition of a `while`");
            self.refuse(ProgramError::new(mistake));
        }
    }

    /// The variables to which the body of the innermost loop has given more axes than it found.
    pub(super) fn widened(&self) -> Vec<Widened> {
        let flow = self.flow.borrow();
        let Some(open) = flow.loops.last() else { return Vec::new() };
        let mut widened = Vec::new();
        for (&variable, &head) in &open.heads {
            let Some(assignment) = flow.assignments[variable] else { continue };
            let old = self.expression(head);
            let kind = self.expression(assignment.term).kind();
            let is_wider = old.kind() != kind && old.kind().join(kind) == kind;
            // A stack cannot have an extra axis.
            if is_wider && (old.extra().is_none() || kind != Kind::Stack) {
                widened.push(Widened { variable, kind });
            }
        }
        widened
    }

    pub(super) fn end_loop(&self, until: Option<DynamicExpr<'_>>, place: Option<String>) {
        if let Some(until) = until {
            self.operation(Op::Until, &[until], Kind::Scalar);
        }
        let mut flow = self.flow.borrow_mut();
        let open = flow.loops.pop().expect("a loop was begun");
        flow.guard = open.outer_guard;
        let after_body = flow.restore(open.before.clone());
        let depth = flow.loops.len();
        let outside = flow.position();
        drop(flow);

        let before_loop = Position { scope: outside.scope, guard: Some(open.guard) };
        let mut changed = Vec::new();
        for (variable, assignment) in after_body.into_iter().enumerate() {
            if let Some(assignment) = assignment
                && assignment.depth > depth
            {
                let value = self.expression(assignment.term);
                changed.push(self.carry_variable(&open, before_loop, variable, value));
            }
        }
        let limits = vec![open.count, open.is_entered];
        let repeat =
            self.term_at(before_loop, What::Op(Op::Repeat(open.scope)), limits, Kind::Scalar).id;
        self.edit(|program| program.terms[repeat].place = place);
        for LoopVariable { variable, slot, entry, next } in changed {
            let operands = vec![open.guard, repeat, next.id, entry.id];
            let exit = self.term_at(outside, What::Op(Op::Exit(slot)), operands, next.kind());
            self.set(variable, exit.with_extra(next.extra()));
        }
    }

    /// Gives a slot to a variable that has `value` at the end of a loop's body.
    fn carry_variable(
        &self,
        open: &OpenLoop,
        before_loop: Position,
        variable: usize,
        value: DynamicExpr<'_>,
    ) -> LoopVariable<'_> {
        let slot = self.flow.borrow_mut().new_slot();
        let next = self.next(open, variable, slot, value);
        let entry = match self.get(variable) {
            Some(entry) if fits(entry, next) => entry,
            // A name that the body never reads may have been used for something else before.
            _ => self.unset(variable),
        };
        let operands = vec![next.id, entry.id];
        let enter = self.term_at(before_loop, What::Op(Op::Enter(slot)), operands, next.kind());
        enter.named(&self.flow.borrow().names[variable]);
        LoopVariable { variable, slot, entry, next }
    }

    /// The term that hands `value` to the next iteration. It has the axes of the variable's head, if there is one.
    fn next(
        &self,
        open: &OpenLoop,
        variable: usize,
        slot: Slot,
        value: DynamicExpr<'_>,
    ) -> DynamicExpr<'_> {
        let head = open.heads.get(&variable).map(|&head| self.expression(head));
        let name = self.flow.borrow().names[variable].clone();
        let mut operands = vec![value.id];
        if let Some(head) = head {
            operands.push(head.id);
            self.edit(|program| program.terms[head.id].what = What::Head(Some(slot)));
            if !fits(value, head) {
                let mistake = ProgramError::new(format!(
                    "`{}` is {} before the loop, but {} at its end",
                    abridged(&name),
                    head.described(),
                    value.described()
                ));
                let help = if value.kind().has_columns() {
                    "start it with the same axes, as with `zeros(X)` or `zeros(X, k)`"
                } else {
                    "start it with the same axes: `0 * index(X)` has the rows, and `0 * index(zeros(X, k))` k groups"
                };
                self.refuse(mistake.help(help));
            }
        }
        let like = head.unwrap_or(value);
        let next = self.term_at(open.body(), What::Op(Op::Next(slot)), operands, like.kind());
        next.with_extra(like.extra()).named(&name)
    }

    /// Begins the side of an `if` on which the condition holds.
    pub(super) fn begin_branch<'b>(
        &self,
        condition: DynamicExpr<'b>,
        place: Option<String>,
    ) -> OpenBranch<'b> {
        self.need_scalar("the condition", condition);
        let outer_guard = self.flow.borrow().guard;
        let before = self.flow.borrow().assignments.clone();
        let guard = self.begin_side(condition, place.clone());
        OpenBranch { condition, place, guard, outer_guard, before }
    }

    /// Begins the other side, and returns the variables as the first side left them.
    pub(super) fn begin_else(&self, branch: &OpenBranch<'_>) -> Assignments {
        let after_yes = self.end_side(branch);
        self.begin_side(!branch.condition, branch.place.clone());
        after_yes
    }

    /// Ends the second side. Each variable that either side set becomes a choice between the two.
    pub(super) fn end_branch(&self, branch: &OpenBranch<'_>, after_yes: &Assignments) {
        let after_no = self.end_side(branch);
        for (variable, no) in after_no.into_iter().enumerate() {
            let yes = after_yes.get(variable).copied().flatten();
            let old = self.flow.borrow().assignments[variable];
            if yes == old && no == old {
                continue;
            }
            let values = [yes, no].map(|assignment| match assignment {
                Some(new) if assignment != old => self.expression(new.term),
                _ => self.get_or_unset(variable),
            });
            let (kind, extra) = self.joined(&values);
            if values.iter().any(|it| it.extra() != extra && !matches!(it.what(), What::Unset)) {
                let name = abridged(&self.flow.borrow().names[variable]);
                self.refuse(ProgramError::new(format!(
                    "`{name}` has groups or peers in only one branch"
                )));
            }
            let operands = [self.expression(branch.guard), values[0], values[1]];
            let choice = self.term(What::Choice, &operands, kind);
            self.set(variable, choice.with_extra(extra));
        }
    }

    fn begin_side(&self, condition: DynamicExpr<'_>, place: Option<String>) -> usize {
        let guard = self.guard(condition, true);
        self.edit(|program| program.terms[guard].place = place);
        guard
    }

    fn end_side(&self, branch: &OpenBranch<'_>) -> Assignments {
        let mut flow = self.flow.borrow_mut();
        flow.guard = branch.outer_guard;
        flow.restore(branch.before.clone())
    }

    pub(super) fn mark(&self) -> Mark {
        self.edit(|program| Mark {
            flow: self.flow.borrow().clone(),
            terms: program.terms.len(),
            loops: program.loops,
            aggregates: self.aggregates.get(),
        })
    }

    pub(super) fn go_back(&self, mark: Mark) {
        self.edit(|program| {
            program.terms.truncate(mark.terms);
            program.loops = mark.loops;
        });
        self.flow.replace(mark.flow);
        self.aggregates.set(mark.aggregates);
    }
}

/// Whether `value` has no axis that `slot` lacks.
fn fits(value: DynamicExpr<'_>, slot: DynamicExpr<'_>) -> bool {
    slot.kind().join(value.kind()) == slot.kind()
        && value.extra().is_none_or(|it| Some(it) == slot.extra())
}
