//! Binds what depends on the names and the sizes of a job's tensors.

use super::{
    BindError, Bindings, Shape, TensorShape,
    binder::{Binder, BoundTerm, Lazy, placed, plain},
};
use crate::{
    AlongLines, ColumnLevel, Globs, Kind, Known, LineFunction, Lines, NodeId, Op, RowReduction,
    language::{PatternSource, Patterns, Program, Term},
    reduction::names,
};

impl Binder<'_> {
    pub(super) fn matches(&mut self, patterns: &Patterns) -> Result<BoundTerm, BindError> {
        let globs = self.bindings.globs(self.program, patterns)?;
        let is_matched = self.bindings.per_tensor(|it| globs.matches(&it.name).into());
        Ok(plain(self.to.add(is_matched, vec![])))
    }

    pub(super) fn tensor_size(&mut self) -> BoundTerm {
        let sizes = self.bindings.per_tensor(|it| it.size() as f64);
        plain(self.to.add(sizes, vec![]))
    }

    pub(super) fn line_size(&mut self, term: &Term, axis: &Lazy) -> Lazy {
        let axis = self.axis(term, axis)?;
        let sizes = self.bindings.per_tensor(|it| Lines::of(&it.shape, axis).length as f64);
        Ok(plain(self.to.add(sizes, vec![])))
    }

    pub(super) fn along_lines(
        &mut self,
        term: &Term,
        function: LineFunction,
        values: &Lazy,
        axis: &Lazy,
    ) -> Lazy {
        let all = self.to.spread(values.clone()?.node, Shape::plain(term.kind));
        let shapes: Vec<_> = self.bindings.tensors.iter().map(|it| it.shape.clone()).collect();
        let along = AlongLines::new(function, self.axis(term, axis)?, &shapes);
        Ok(plain(self.to.add(Op::AlongLines(along), vec![all])))
    }

    fn axis(&self, term: &Term, axis: &Lazy) -> Lazy<i64> {
        match self.to.graph.constant(axis.clone()?.node) {
            Some(axis @ -64.0..=64.0) if axis.fract() == 0.0 => Ok(axis as i64),
            Some(axis) => {
                let problem = format!("`axis` must be a whole number from -64 to 64, not {axis}");
                Err(BindError::Requirement(placed(term, &problem)))
            }
            None => Err(BindError::NotConstant(placed(term, "`axis`"))),
        }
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

    /// A value from the name and the shape of each tensor.
    fn per_tensor(&self, value: impl Fn(&TensorShape) -> f64) -> Op {
        let number = |_, tensor: usize| self.tensors.get(tensor).map_or(0.0, &value);
        Known::new(1, self.tensors.len(), number).into()
    }

    /// The level of a value that has a number for each tensor. One tensor is the whole row.
    pub(super) fn tensor_level(&self) -> ColumnLevel {
        match self.tensors.len() {
            ..=1 => ColumnLevel::None,
            count => ColumnLevel::Tensor(count as u64),
        }
    }
}
