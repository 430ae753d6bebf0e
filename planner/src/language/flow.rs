//! Variables, loops and branches.
//!
//! A body is built once. A variable that it reads before it sets it gets a head, which becomes a
//! carried value if the body turns out to set the variable, and otherwise stands for the old value.

use std::{collections::BTreeMap, marker::PhantomData};

use super::{
    Axes, Dynamic, Expr, Join, Operand, Program, ProgramBuilder, ProgramError, Scalar, What,
    error::abridged,
};
use crate::{Kind, Op, Scope};

type Value<'b> = Expr<'b, Dynamic>;

/// A value of kind `K` that loops and branches can change.
#[derive(Debug, Clone, Copy)]
pub struct Variable<'b, K> {
    builder: &'b ProgramBuilder,
    index: usize,
    axes: PhantomData<K>,
}

/// A variable's term, and the number of loops that were open when it was set.
type Setting = Option<(usize, usize)>;

#[derive(Debug, Clone, Default)]
pub(super) struct Flow {
    names: Vec<String>,
    settings: Vec<Setting>,
    loops: Vec<OpenLoop>,
    guard: Option<usize>,
    slots: usize,
    /// What `iteration` is in the condition of a `while`, which is tested between iterations.
    iteration: Option<usize>,
}

#[derive(Debug, Clone)]
struct OpenLoop {
    scope: Scope,
    guard: usize,
    outer_guard: Option<usize>,
    /// The count, and whether the loop is entered.
    limits: [usize; 2],
    before: Vec<Setting>,
    heads: BTreeMap<usize, usize>,
}

/// All that a builder needs to go back to an earlier point.
pub(super) struct Mark {
    flow: Flow,
    lengths: (usize, usize),
    aggregates: usize,
}

impl Flow {
    pub fn position(&self) -> (Scope, Option<usize>) {
        (self.loops.last().map_or(0, |open| open.scope), self.guard)
    }

    pub fn is_open(&self, scope: Scope) -> bool {
        scope == 0 || self.loops.iter().any(|open| open.scope == scope)
    }

    /// Goes back to earlier settings, and returns the later ones.
    fn restore(&mut self, mut settings: Vec<Setting>) -> Vec<Setting> {
        settings.resize(self.settings.len(), None);
        std::mem::replace(&mut self.settings, settings)
    }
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
        let (builder, value) = (self.builder, value.into_expr(self.builder).dynamic());
        let kind =
            builder.get(self.index).map_or(value.kind(), |old| old.kind().join(value.kind()));
        builder.set(
            self.index,
            builder.operation(Op::Spread, &[value], kind).with_extra(value.extra()),
        );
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
    /// returns is not 0.
    pub fn repeat_until<'b, K: Axes>(
        &'b self,
        count: impl Operand<'b>,
        body: impl FnOnce() -> Expr<'b, K>,
    ) {
        self.begin_loop(count.into_expr(self).dynamic(), None);
        self.end_loop(Some(body().dynamic()), None);
    }

    /// Runs `body` at most `count` times, which may be infinite, and while the scalar `condition`,
    /// which is tested before each iteration, is not 0.
    pub fn repeat_while<'b, K: Axes>(
        &'b self,
        count: impl Operand<'b>,
        condition: impl Fn() -> Expr<'b, K>,
        body: impl FnOnce(),
    ) {
        let is_entered = self.between_iterations(true, &condition).dynamic();
        self.begin_loop(count.into_expr(self).dynamic(), Some(is_entered));
        body();
        self.end_loop(Some(!self.between_iterations(false, &condition).dynamic()), None);
    }

    /// The number of iterations that the innermost loop has finished.
    pub fn iteration(&self) -> Expr<'_, Scalar> {
        if !self.has_iteration() {
            self.refuse(ProgramError::new("`iteration` is used outside any loop"));
        }
        let fixed = self.flow.borrow().iteration;
        fixed
            .map_or_else(
                || self.operation(Op::Iteration, &[], Kind::Scalar),
                |id| self.expression(id),
            )
            .cast()
    }

    /// Runs `yes` if a scalar that is known before any data is read is not 0, and otherwise `no`.
    pub fn branch<K: Axes>(&self, condition: Expr<'_, K>, yes: impl FnOnce(), no: impl FnOnce()) {
        let (mut yes, mut no) = (Some(yes), Some(no));
        let _ = self.branches(condition.dynamic(), None, |holds| {
            match holds {
                true => yes.take().map(|yes| yes()),
                false => no.take().map(|no| no()),
            };
            Ok(())
        });
    }

    pub(super) fn has_iteration(&self) -> bool {
        let flow = self.flow.borrow();
        flow.iteration.is_some() || !flow.loops.is_empty()
    }

    pub(super) fn expression(&self, id: usize) -> Value<'_> {
        Expr::new(self, id, self.edit(|program| program.terms[id].kind))
    }

    pub(super) fn new_variable(&self, name: &str) -> usize {
        let flow = &mut *self.flow.borrow_mut();
        flow.names.push(name.into());
        flow.settings.push(None);
        flow.names.len() - 1
    }

    pub(super) fn variable_named(&self, name: &str) -> Option<Value<'_>> {
        let index = self.flow.borrow().names.iter().rposition(|other| other == name)?;
        self.get(index)
    }

    pub(super) fn set(&self, variable: usize, value: Value<'_>) {
        let flow = &mut *self.flow.borrow_mut();
        flow.settings[variable] = Some((value.named(&flow.names[variable]).id, flow.loops.len()));
    }

    pub(super) fn forget(&self, variable: usize) {
        self.flow.borrow_mut().settings[variable] = None;
    }

    pub(super) fn get(&self, variable: usize) -> Option<Value<'_>> {
        let flow = &mut *self.flow.borrow_mut();
        let (id, depth) = flow.settings[variable]?;
        let through_loops = flow.loops[depth..].iter_mut().fold(id, |entry, open| {
            *open.heads.entry(variable).or_insert_with(|| {
                let (position, entry) = ((open.scope, Some(open.guard)), self.expression(entry));
                let head = self.term_at(position, What::Head(None), vec![entry.id], entry.kind());
                head.with_extra(entry.extra()).named(&flow.names[variable]).id
            })
        });
        Some(self.expression(through_loops))
    }

    fn get_or_unset(&self, variable: usize) -> Value<'_> {
        self.get(variable).unwrap_or_else(|| self.unset(variable))
    }

    fn unset(&self, variable: usize) -> Value<'_> {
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

    fn guard(&self, condition: Value<'_>, is_branch: bool) -> usize {
        let guard = self.term(What::Guard { is_branch }, &[condition], Kind::Scalar).id;
        self.flow.borrow_mut().guard = Some(guard);
        guard
    }

    pub(super) fn begin_loop(&self, count: Value<'_>, is_entered: Option<Value<'_>>) {
        let is_entered = is_entered.unwrap_or_else(|| self.constant(1.0).dynamic());
        self.need_scalar("the count of a loop", count);
        self.need_scalar("the condition", is_entered);
        let outer_guard = self.flow.borrow().guard;
        self.guard(count, false);
        let guard = self.guard(is_entered, false);
        let scope = self.edit(|program| {
            program.loops += 1;
            program.loops
        });
        let flow = &mut *self.flow.borrow_mut();
        let (limits, before, heads) =
            ([count.id, is_entered.id], flow.settings.clone(), BTreeMap::new());
        flow.loops.push(OpenLoop { scope, guard, outer_guard, limits, before, heads });
        if flow.loops.len() > Program::MAX_LOOP_DEPTH || flow.iteration.take().is_some() {
            let limit = Program::MAX_LOOP_DEPTH;
            let mistake =
                format!("loops nest at most {limit} deep, and not in the condition of a `while`");
            self.refuse(ProgramError::new(mistake));
        }
    }

    /// The variables to which the body of the innermost loop has given more axes than it found.
    pub(super) fn widened(&self) -> Vec<(usize, Kind)> {
        let flow = self.flow.borrow();
        let heads = flow.loops.last().into_iter().flat_map(|open| &open.heads);
        let widened = heads.filter_map(|(&variable, &head)| {
            let (old, new) = (self.expression(head), self.expression(flow.settings[variable]?.0));
            let is_wider = old.kind() != new.kind() && old.kind().join(new.kind()) == new.kind();
            (is_wider && (old.extra().is_none() || new.kind() != Kind::Stack))
                .then_some((variable, new.kind()))
        });
        widened.collect()
    }

    pub(super) fn end_loop(&self, until: Option<Value<'_>>, place: Option<String>) {
        if let Some(until) = until {
            self.need_scalar("the condition", until);
            self.operation(Op::Until, &[until], Kind::Scalar);
        }
        let mut flow = self.flow.borrow_mut();
        let open = flow.loops.pop().expect("a loop was begun");
        flow.guard = open.outer_guard;
        let (after, depth, outside) =
            (flow.restore(open.before.clone()), flow.loops.len(), flow.position());
        let changed = after.iter().enumerate().filter_map(|(variable, &setting)| {
            setting
                .filter(|&(_, set_at)| set_at > depth)
                .map(|(id, _)| (variable, self.expression(id)))
        });
        let (changed, first_slot): (Vec<_>, _) = (changed.collect(), flow.slots);
        flow.slots += changed.len();
        drop(flow);
        let (before_loop, mut exits) = ((outside.0, Some(open.guard)), Vec::new());
        for ((variable, value), slot) in changed.into_iter().zip(first_slot..) {
            let next = self.next(&open, variable, slot, value);
            // A name that the body never reads may have been used for something else before.
            let entry = self.get(variable).filter(|&entry| fits(entry, next));
            let operands = vec![next.id, entry.unwrap_or_else(|| self.unset(variable)).id];
            let enter =
                self.term_at(before_loop, What::Op(Op::Enter(slot)), operands.clone(), next.kind());
            enter.named(&self.flow.borrow().names[variable]);
            exits.push((variable, slot, next, operands));
        }
        let repeat = What::Op(Op::Repeat(open.scope));
        let repeat = self.term_at(before_loop, repeat, open.limits.into(), Kind::Scalar).id;
        self.edit(|program| program.terms[repeat].place = place);
        for (variable, slot, next, operands) in exits {
            let operands = [vec![open.guard, repeat], operands].concat();
            let exit = self.term_at(outside, What::Op(Op::Exit(slot)), operands, next.kind());
            self.set(variable, exit.with_extra(next.extra()));
        }
    }

    fn next(&self, open: &OpenLoop, variable: usize, slot: usize, value: Value<'_>) -> Value<'_> {
        let head = open.heads.get(&variable).map(|&head| self.expression(head));
        let name = self.flow.borrow().names[variable].clone();
        if let Some(head) = head {
            self.edit(|program| program.terms[head.id].what = What::Head(Some(slot)));
            if !fits(value, head) {
                let (name, old, new) = (abridged(&name), head.described(), value.described());
                let mistake = ProgramError::new(format!(
                    "`{name}` is {old} before the loop, but {new} at its end"
                ));
                self.refuse(
                    mistake
                        .help("start it with the same axes, as with `zeros(X)` or `zeros(X, k)`"),
                );
            }
        }
        let operands = [value.id].into_iter().chain(head.map(|head| head.id)).collect();
        let (kind, extra) =
            head.map_or((value.kind(), value.extra()), |it| (it.kind(), it.extra()));
        let position = (open.scope, Some(open.guard));
        self.term_at(position, What::Op(Op::Next(slot)), operands, kind)
            .with_extra(extra)
            .named(&name)
    }

    /// Builds both branches, first the one for which the condition holds.
    pub(super) fn branches(
        &self,
        condition: Value<'_>,
        place: Option<String>,
        mut build: impl FnMut(bool) -> Result<(), ProgramError>,
    ) -> Result<(), ProgramError> {
        self.need_scalar("the condition", condition);
        let Flow { guard: outer_guard, settings: before, .. } = self.flow.borrow().clone();
        let mut side = |holds: bool| {
            let guard = self.guard(if holds { condition } else { !condition }, true);
            self.edit(|program| program.terms[guard].place.clone_from(&place));
            let built = build(holds);
            self.flow.borrow_mut().guard = outer_guard;
            built.map(|()| (guard, self.flow.borrow_mut().restore(before.clone())))
        };
        let ((guard, if_so), (_, otherwise)) = (side(true)?, side(false)?);
        for (variable, &no) in otherwise.iter().enumerate() {
            let (yes, old) =
                (if_so.get(variable).copied().flatten(), self.flow.borrow().settings[variable]);
            if [yes, no] == [old; 2] {
                continue;
            }
            let values = [yes, no].map(|setting| match setting {
                Some((id, _)) if setting != old => self.expression(id),
                _ => self.get_or_unset(variable),
            });
            let (kind, extra) = self.joined(&values);
            if values.iter().any(|it| it.extra() != extra && !matches!(it.what(), What::Unset)) {
                let name = abridged(&self.flow.borrow().names[variable]);
                self.refuse(ProgramError::new(format!(
                    "`{name}` has groups or peers in only one branch"
                )));
            }
            let choice =
                self.term(What::Choice, &[self.expression(guard), values[0], values[1]], kind);
            self.set(variable, choice.with_extra(extra));
        }
        Ok(())
    }

    pub(super) fn mark(&self) -> Mark {
        let lengths = self.edit(|program| (program.terms.len(), program.loops));
        Mark { flow: self.flow.borrow().clone(), lengths, aggregates: self.aggregates.get() }
    }

    pub(super) fn go_back(&self, Mark { flow, lengths, aggregates }: Mark) {
        self.edit(|program| {
            program.terms.truncate(lengths.0);
            program.loops = lengths.1;
        });
        self.flow.replace(flow);
        self.aggregates.set(aggregates);
    }
}

/// Whether `value` has no axis that `slot` lacks.
fn fits(value: Value<'_>, slot: Value<'_>) -> bool {
    slot.kind().join(value.kind()) == slot.kind()
        && value.extra().is_none_or(|it| Some(it) == slot.extra())
}
