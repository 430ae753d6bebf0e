//! Binds the selection of values by their rank: the k-th least, and the k greatest.

use super::{
    BindError, Shape,
    binder::{Binder, Lazy, placed, plain},
};
use crate::{
    Binary, ColumnLevel, Kind, NodeId, Number, Op, RowReduction, Unary,
    language::{Grain, Term, uri},
    reduction::names,
};

impl Binder<'_> {
    pub(super) fn kth(
        &mut self,
        term: &Term,
        is_per_tensor: bool,
        values: &Lazy,
        k: &Lazy,
    ) -> Lazy {
        let values = values.clone()?.node;
        let k = k.clone()?.node;
        let level = if is_per_tensor { self.bindings.tensor_level() } else { ColumnLevel::None };
        self.check_count(term, k, 1.0, level)?;
        let k = self.as_parameter(k);
        let each = self.selected(names::KTH, level, values, &[k]);
        let each = self.with_rows_of(term, each);
        Ok(plain(self.to.expanded(each)))
    }

    /// Values above the least that is kept are all kept, and those equal to it up to some place.
    pub(super) fn top(&mut self, term: &Term, values: &Lazy, k: &Lazy) -> Lazy {
        let values = values.clone()?.node;
        let k = k.clone()?.node;
        let level = self.bindings.tensor_level();
        self.check_count(term, k, 0.0, level)?;
        let size = self.tensor_size().node;
        if k == size || self.to.graph.constant(k) == Some(0.0) {
            return Ok(plain(self.to.constant((k == size).into())));
        }
        let one = self.to.constant(1.0);
        let past_end = self.to.add(Op::Binary(Binary::Add), vec![size, one]);
        let past_end = self.for_each_tensor(past_end);
        let k = self.for_each_tensor(k);
        let k = self.to.add(Op::Unary(Unary::Floor), vec![k]);
        let rank = self.to.add(Op::Binary(Binary::Subtract), vec![past_end, k]);

        let rank = self.as_parameter(rank);
        let k = self.as_parameter(k);
        let least = self.selected(names::KTH, level, values, &[rank]);
        let cut = self.selected(names::CUT, level, values, &[k, least]);
        let least = self.with_rows_of(term, least);
        let cut = self.with_rows_of(term, cut);
        let above_least = self.to.add(Op::Unary(Unary::NextUp), vec![least]);

        let [least, above_least, cut] = [least, above_least, cut].map(|it| self.to.expanded(it));
        let is_early = self.to.shaped(Op::UpTo, vec![cut], Shape::plain(term.kind), 0);
        let threshold = self.to.add(Op::Where, vec![is_early, least, above_least]);
        Ok(plain(self.to.add(Op::Binary(Binary::GreaterOrEqual), vec![values, threshold])))
    }

    /// A reduction that takes whole rows of a stack, so a `per_column` value is made one.
    fn selected(
        &mut self,
        name: &str,
        level: ColumnLevel,
        values: NodeId,
        parameters: &[NodeId],
    ) -> NodeId {
        let stack = self.to.spread(values, Shape::STACK);
        let reduction = RowReduction { level, ..RowReduction::of_rows(name) };
        let operands = [&[stack], parameters].concat();
        self.to.shaped(Op::WithinRows(reduction), operands, Shape::PER_ROW, 0)
    }

    /// What was selected, without its rows if the term has none. They are then all the same.
    fn with_rows_of(&mut self, term: &Term, each: NodeId) -> NodeId {
        if term.kind.has_rows() {
            return each;
        }
        self.to.add(Op::across_rows(uri::MAX, false), vec![each])
    }

    /// A value that is the same within each tensor, as a reduction takes it.
    fn as_parameter(&mut self, node: NodeId) -> NodeId {
        if self.to.graph.known(node, 0).is_some() { node } else { self.for_each_tensor(node) }
    }

    /// Refuses a `k` that varies within a tensor, or is known to be no count from `least` to the number of values.
    fn check_count(&self, term: &Term, k: NodeId, least: f64, level: ColumnLevel) -> Lazy<()> {
        let refused = |problem: &str| Err(BindError::Requirement(placed(term, problem)));
        if self.grains[term.operands[1]] == Grain::Column && self.to.graph[k].kind != Kind::Scalar {
            return refused("`k` must be the same within each tensor");
        }
        let Some(known) = self.to.graph.numbers(k) else { return Ok(()) };
        let sizes = match level {
            ColumnLevel::None => vec![self.bindings.columns],
            _ => self.bindings.tensors.iter().map(|tensor| tensor.size()).collect(),
        };
        for (tensor, &size) in sizes.iter().enumerate().filter(|&(_, &size)| size > 0) {
            for k in (0..known.rows()).map(|row| known.get(row, tensor)) {
                if !(least..=size as f64).contains(&k) || k.fract() != 0.0 {
                    let k = Number::from(k);
                    return refused(&format!(
                        "`k` must be a whole number from {least} to {size}, not {k}"
                    ));
                }
            }
        }
        Ok(())
    }
}
