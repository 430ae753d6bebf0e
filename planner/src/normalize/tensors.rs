//! Binds what depends on the names and the sizes of a job's tensors.

use super::{
    BindError, Bindings, Shape,
    binder::{Binder, BoundTerm, Lazy, placed, plain},
    constants::per_tensor,
};
use crate::{
    ColumnLevel, Globs, Graph, Kind, NodeId, Number, Op, RowReduction,
    language::{PatternSource, Patterns, Program, Term},
    reduction::names,
};

impl Binder<'_> {
    pub(super) fn matches(&mut self, patterns: &Patterns) -> Result<BoundTerm, BindError> {
        let globs = self.bindings.globs(self.program, patterns)?;
        let is_matched = self.bindings.per_tensor(|name, _| globs.matches(name).into());
        Ok(plain(self.to.add(is_matched, vec![])))
    }

    pub(super) fn tensor_size(&mut self) -> BoundTerm {
        let sizes = self.bindings.per_tensor(|_, size| size as f64);
        plain(self.to.add(sizes, vec![]))
    }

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
        self.bindings.check_ranks(&self.to.graph, k, level, placed(term, "`k`"))?;
        let stack = self.to.spread(values, Shape::STACK);
        let reduction = RowReduction { level, ..RowReduction::of_rows(names::KTH) };
        let each = self.to.shaped(Op::WithinRows(reduction), vec![stack, k], Shape::PER_ROW, 0);
        Ok(plain(self.to.expanded(each)))
    }

    pub(super) fn within_tensors(&mut self, term: &Term, reducer: &str, values: &Lazy) -> Lazy {
        let BoundTerm { node, extra } = values.clone()?;
        if [names::MIN, names::MAX].contains(&reducer)
            && extra.is_none()
            && self.to.is_even_in_tensors(node)
        {
            let each = self.to.unexpanded(node);
            return Ok(plain(self.to.expanded(each)));
        }
        let all = self.to.spread(node, Shape { kind: term.kind, extra });
        let reduction =
            RowReduction { level: self.bindings.tensor_level(), ..RowReduction::of_rows(reducer) };
        let each = self.to.add(Op::WithinRows(reduction), vec![all]);
        Ok(BoundTerm { node: self.to.expanded(each), extra })
    }

    /// A value that the program has the same within each tensor, without its columns.
    pub(super) fn for_each_tensor(&mut self, node: NodeId) -> NodeId {
        if self.to.is_even_in_tensors(node) {
            return self.to.unexpanded(node);
        }
        let level = self.bindings.tensor_level();
        let any_value = RowReduction { level, ..RowReduction::of_rows(names::MAX) };
        self.to.add(Op::WithinRows(any_value), vec![node])
    }

    /// The same with a number for every tensor, and for every row if `kind` has rows.
    pub(super) fn spread_over_tensors(&mut self, node: NodeId, kind: Kind) -> NodeId {
        let each = self.for_each_tensor(node);
        let level = self.bindings.tensor_level();
        let own = &self.to.graph[each];
        if own.level == level && own.kind.has_rows() == kind.has_rows() {
            return each;
        }
        self.to.leveled(Op::Spread, vec![each], kind, level, 0)
    }
}

impl Bindings {
    pub(super) fn globs(&self, program: &Program, patterns: &Patterns) -> Result<Globs, BindError> {
        let text = match &patterns.0 {
            PatternSource::Fixed(text) => Some(text),
            PatternSource::Parameter(at) => {
                self.patterns.get(at).or(program.parameters[*at].patterns.as_ref())
            }
        };
        Globs::new(text).map_err(BindError::Requirement)
    }

    /// A value from the name and the size of each tensor.
    fn per_tensor(&self, value: impl Fn(&str, u64) -> f64) -> Op {
        per_tensor(self.tensors.iter().map(|(name, size)| value(name, *size).into()).collect())
    }

    /// The level of a value that has a number for each tensor. One tensor is the whole row.
    pub(super) fn tensor_level(&self) -> ColumnLevel {
        match self.tensors.len() {
            ..=1 => ColumnLevel::None,
            count => ColumnLevel::Tensor(count as u64),
        }
    }

    /// Refuses a `k` that is not the rank of a value in each row, or at this level in each tensor.
    /// `called` is what a message calls it.
    fn check_ranks(
        &self,
        graph: &Graph,
        k: NodeId,
        level: ColumnLevel,
        called: String,
    ) -> Result<(), BindError> {
        let sizes = match level {
            ColumnLevel::None => vec![self.columns],
            _ => self.tensors.iter().map(|&(_, size)| size).collect(),
        };
        for (tensor, size) in sizes.into_iter().enumerate() {
            let Some(k) = graph.known(k, tensor) else {
                return Err(BindError::NotConstant(called));
            };
            let is_rank = (1.0..=size as f64).contains(&k) && k.fract() == 0.0;
            if size > 0 && !is_rank {
                return Err(BindError::Requirement(format!(
                    "{called} must be a whole number from 1 to {size}, not {}",
                    Number::from(k)
                )));
            }
        }
        Ok(())
    }
}
