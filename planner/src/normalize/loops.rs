//! Binds loops, the variables that they carry, and the guards of loops and branches.

use super::{
    BindError, Shape,
    binder::{Binder, BoundTerm, Lazy, placed, plain, unset},
};
use crate::{
    Extra, NodeId, Op, Scope, Slot, iteration_limit,
    language::{Term, What},
};

/// A kernel takes no more operands.
const MOST_LOOPS_AROUND_DRAW: usize = 4;

impl Binder<'_> {
    /// A guard has a value unless its condition is the constant 0.
    pub(super) fn guard(
        &mut self,
        term: &Term,
        is_branch: bool,
        condition: &Lazy,
    ) -> Result<Lazy, BindError> {
        match self.constant(condition) {
            Some(0.0) => Ok(Err(unset(term))),
            None if is_branch => {
                condition.clone()?;
                Err(BindError::NotConstant(placed(term, "the condition of `if`")))
            }
            _ => Ok(Ok(plain(self.to.constant(1.0)))),
        }
    }

    /// The value of a carried variable at the start of an iteration.
    pub(super) fn head(&mut self, term: &Term, slot: Slot, entry: &Lazy) -> Lazy {
        let extra = entry.clone()?.extra;
        Ok(self.of_slot(term, Op::Carried(slot), vec![], extra))
    }

    pub(super) fn enter(&mut self, term: &Term, slot: Slot, operands: &[Lazy]) -> Lazy {
        match operands {
            [Ok(next), Ok(entry)] if entry.extra.is_none() || entry.extra == next.extra => {
                Ok(self.of_slot(term, Op::Enter(slot), vec![entry.node], next.extra))
            }
            _ => Err(unset(term)),
        }
    }

    pub(super) fn next(
        &mut self,
        term: &Term,
        slot: Slot,
        value: &Lazy,
        head: Option<&Lazy>,
    ) -> Lazy {
        let value = value.clone()?;
        let head_extra = match head {
            Some(head) => head.clone()?.extra,
            None => None,
        };
        let extra = self.extra(term, [value.extra, head_extra].into_iter())?;
        Ok(self.of_slot(term, Op::Next(slot), vec![value.node], extra))
    }

    pub(super) fn exit(&mut self, term: &Term, slot: Slot, repeat: NodeId, next: &Lazy) -> Lazy {
        let extra = next.clone()?.extra;
        Ok(self.of_slot(term, Op::Exit(slot), vec![repeat], extra))
    }

    pub(super) fn until(&mut self, term: &Term, condition: NodeId) -> BoundTerm {
        let condition = self.for_each_tensor(condition);
        plain(self.to.shaped(Op::Until, vec![condition], Shape::SCALAR, term.scope))
    }

    pub(super) fn repeat(
        &mut self,
        term: &Term,
        body: Scope,
        count: &Lazy,
        is_entered: &Lazy,
    ) -> Lazy {
        let count = count.clone()?.node;
        let is_entered = is_entered.clone()?.node;
        if let Some(count) = self.to.graph.constant(count)
            && let Err(reason) = iteration_limit(count, self.to.graph.until(body).is_some())
        {
            let message = match &self.program.terms[term.operands[0]].name {
                Some(name) => format!("`{name}` {reason}"),
                None => format!("the count of a loop {reason}"),
            };
            return Err(BindError::Requirement(placed(term, &message)));
        }
        let limits = vec![count, is_entered];
        Ok(plain(self.to.shaped(Op::Repeat(body), limits, Shape::SCALAR, term.scope)))
    }

    /// The iteration of each loop around a draw. As its operands, they keep it in those loops.
    pub(super) fn iterations_around(&mut self, term: &Term) -> Lazy<Vec<NodeId>> {
        let mut iterations = Vec::new();
        let mut scope = term.scope;
        while scope != 0 {
            iterations.push(self.to.shaped(Op::Iteration, vec![], Shape::SCALAR, scope));
            let is_its_loop =
                |it: &&Term| matches!(it.what, What::Op(Op::Repeat(body)) if body == scope);
            scope = self.program.terms.iter().find(is_its_loop).map_or(0, |repeat| repeat.scope);
        }
        if iterations.len() > MOST_LOOPS_AROUND_DRAW {
            let problem =
                format!("`gaussian` has a limit of {MOST_LOOPS_AROUND_DRAW} loops around it");
            return Err(BindError::Requirement(placed(term, &problem)));
        }
        Ok(iterations)
    }

    fn of_slot(
        &mut self,
        term: &Term,
        op: Op,
        operands: Vec<NodeId>,
        extra: Option<Extra>,
    ) -> BoundTerm {
        if self.is_for_each_tensor() {
            let operands = operands.into_iter().map(|id| self.for_each_tensor(id)).collect();
            let each =
                self.to.leveled(op, operands, term.kind, self.bindings.tensor_level(), term.scope);
            return plain(self.to.expanded(each));
        }
        let shape = Shape { kind: term.kind, extra };
        BoundTerm { node: self.to.shaped(op, operands, shape, term.scope), extra }
    }
}
