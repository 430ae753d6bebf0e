//! What a run is given, and does not change.

use std::{collections::BTreeSet, ops::Range};

use aggplan_aggregators::{Buffer, Level, Registry, Unrepresentable};
use aggplan_planner::{ColumnLevel, Domain, Extra, Graph, Kind, NodeId, Op, Pack, Statistics};

use crate::{
    DType, Diagnostic, Error, Result, Tensor,
    coordinator::Session,
    error::{JobOption, OwnError, diagnostic},
    execute::ranges::{ColumnRange, TileOrigin},
    layout::Layout,
    prepare::{Data, Form, Structure},
    tensors::View,
};

#[derive(Clone, Copy)]
pub(crate) struct Environment<'r> {
    pub session: &'r Session<'r>,
    /// These three are what the plan knows.
    pub graph: &'r Graph,
    pub statistics: &'r Statistics,
    pub structure: &'r Structure,
    /// This is what it runs on.
    pub data: Data<'r>,
    /// In a sweep by tensors, the tensors that stand for the whole model.
    pub pack: Option<&'r Pack>,
}

impl<'r> Environment<'r> {
    /// That of a run of a whole job.
    pub fn of(session: &'r Session<'r>, form: &'r Form<'r>) -> Self {
        Self {
            session,
            graph: form.graph(),
            statistics: &form.problem.statistics,
            structure: &form.structure,
            data: form.data(),
            pack: None,
        }
    }

    pub(in crate::execute) fn registry(&self) -> &'r Registry {
        &self.session.runtime.0.registry
    }

    pub(in crate::execute) fn level(&self) -> Level {
        self.registry().level()
    }

    pub(in crate::execute) fn layout(&self) -> &'r Layout {
        &self.structure.layout
    }

    pub(in crate::execute) fn dtype(&self, id: NodeId, band: usize) -> DType {
        self.structure.types.of(id, band)
    }

    /// The number of rows that a sweep of a domain reads.
    pub(in crate::execute) fn rows(&self, domain: Domain) -> u64 {
        self.structure.rows.of(domain).len()
    }

    /// The bands that a node has values in.
    pub(in crate::execute) fn bands(&self, id: NodeId) -> Vec<usize> {
        let node = &self.graph[id];
        if node.kind.has_columns() { self.swept(node.domain) } else { vec![0] }
    }

    /// The bands that a sweep of a domain goes through.
    pub(in crate::execute) fn swept(&self, domain: Domain) -> Vec<usize> {
        let all = self.layout().swept(domain);
        match self.pack {
            Some(pack) => vec![all[pack.band]],
            None => all,
        }
    }

    /// The tensors that a node has a number for, side by side. Without that level, its one number is that
    /// of tensor 0.
    pub(in crate::execute) fn tensors(&self, id: NodeId) -> Range<usize> {
        match (self.graph[id].level, self.pack) {
            (ColumnLevel::Tensor(_), Some(pack)) => pack.tensors.clone(),
            (level, _) => 0..level.tensors() as usize,
        }
    }

    /// The first tensor that is swept.
    pub(in crate::execute) fn first_tensor(&self) -> usize {
        self.pack.map_or(0, |pack| pack.tensors.start)
    }

    /// The numbers that a node has at each place of its kind.
    pub(in crate::execute) fn breadth(&self, id: NodeId) -> u64 {
        self.graph[id].extra.map_or(1, Extra::length) * self.tensors(id).len() as u64
    }

    pub(in crate::execute) fn whole_band(&self, band: usize) -> ColumnRange {
        match self.pack {
            Some(pack) => ColumnRange { band, columns: pack.columns.clone() },
            None => ColumnRange { band, columns: 0..self.layout().bands[band].width },
        }
    }

    pub(in crate::execute) fn whole_tensor(&self, tensor: usize) -> ColumnRange {
        let segment = &self.layout().segments[tensor];
        ColumnRange { band: segment.band, columns: segment.start..segment.start + segment.len }
    }

    /// The position among the program's inputs of a node that is one.
    pub(in crate::execute) fn input(&self, id: NodeId) -> Option<usize> {
        if let Op::Input(input) = self.graph[id].op { Some(input) } else { None }
    }

    pub(in crate::execute) fn view(&self, input: usize) -> &'r View<'r> {
        self.data.views[input].as_ref().expect("an input of the graph is data")
    }

    /// Whether a node is an input that the table gives.
    pub(in crate::execute) fn is_fed(&self, id: NodeId) -> bool {
        self.input(id).is_some_and(|input| self.structure.inputs[input].is_fed)
    }

    /// Whether a node is an input that may hold a NaN or an infinity which nothing has looked for.
    pub(in crate::execute) fn is_unscreened(&self, id: NodeId) -> bool {
        self.input(id).is_some_and(|input| !self.structure.inputs[input].is_screened)
    }

    pub(super) fn inputs_to_watch(&self) -> BTreeSet<NodeId> {
        let has_floats =
            |id| self.bands(id).into_iter().any(|band| self.dtype(id, band).is_float());
        let may_be_odd = |id: NodeId| self.graph[id].domain == Domain::Computed || has_floats(id);
        self.graph.ids().filter(|&id| self.is_unscreened(id) && may_be_odd(id)).collect()
    }

    /// The value of a scalar node, from its bytes.
    pub(in crate::execute) fn scalar(&self, id: NodeId, values: Buffer) -> Result<Tensor> {
        let node = &self.graph[id];
        let shape = node.is_broad().then(|| self.breadth(id) as usize);
        Ok(Tensor::from_buffer(self.dtype(id, 0), shape.as_slice(), values)?)
    }

    /// Where the value at `index` of a tile of so many columns is, as people know it.
    pub(in crate::execute) fn place(
        &self,
        kind: Kind,
        origin: TileOrigin,
        columns: usize,
        index: usize,
    ) -> Diagnostic {
        let origin = origin.within(kind);
        let mut place = Diagnostic::default();
        if kind.has_columns() {
            place = self.layout().place(origin.band, origin.column + (index % columns) as u64);
        }
        if kind.has_rows() {
            let rows = self.structure.rows.of(self.layout().bands[origin.band].domain);
            let row = rows.original(origin.row + (index / columns) as u64);
            let stack = self.view(self.structure.stack_input);
            place = diagnostic!(place, format!(" for {}", stack.row_name(row)));
            place = stack.about_row(row, place);
        }
        place
    }

    /// The error for a value of a tile of so many columns that does not fit its dtype.
    pub(in crate::execute) fn overflow(
        &self,
        id: NodeId,
        origin: TileOrigin,
        columns: usize,
        unfit: Unrepresentable,
    ) -> Error {
        let node = &self.graph[id];
        let label = self.graph.label(id);
        let advice = match node.op {
            Op::Output(_) if unfit.dtype.is_float() => {
                diagnostic!("choose a wider ", JobOption::Dtype)
            }
            Op::Output(_) => {
                format!("a program can ask for floats with `output {label}: f64 = ...`").into()
            }
            _ => "divide an operand by 1 to compute in floats".into(),
        };
        let place = self.place(node.kind, origin, columns, unfit.index);
        Error::Overflow(diagnostic!(format!("`{label}`"), place, format!(": {unfit}; "), advice))
    }

    /// The error of an aggregate, after its place in the program.
    pub(in crate::execute) fn failure(&self, id: NodeId, cause: impl Into<OwnError>) -> Error {
        let place = self.graph.placed_label(id);
        let cause = cause.into();
        match cause.source() {
            Some(_) => Error::of_own_part(place, cause),
            None => Error::invalid(format!("{place}: {cause}")),
        }
    }
}
