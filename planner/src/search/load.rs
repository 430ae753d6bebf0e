//! Sums up a draft once, so that each of its configurations is priced in a few operations.

use super::{scheduling::Draft, space::Space};
use crate::{
    Action, Binary, Configuration, InputStatistics, Kind, NodeId, Op, Sweep, Unary, WithinRow,
    geometry::leaf_rows,
};

pub(super) struct Load<'p> {
    pub sweep: Sweep,
    /// The rows that are swept: 1 for a step by columns.
    pub rows: u64,
    pub columns: u64,
    /// The stack's bands. A step by rows has none.
    pub bands: Vec<Band>,
    /// The aggregates of `per_row` values, as a band of one column.
    pub per_row: Band,
    pub reads: Vec<Read<'p>>,
    pub scans: usize,
    /// Whether a block by columns must have every row.
    pub holds_block: bool,
    pub tile_calls: usize,
    pub vector_calls: usize,
    /// The operations for each element of a vector.
    pub vector_operations: f64,
    /// The reductions within the rows of a stack, and of a `per_column` value.
    pub reducers: [usize; 2],
    /// Whether operands may have to be widened.
    pub needs_scratch: bool,
    /// The most that an aggregator allocates for one call.
    pub scratch_bytes: u64,
    pub result_bytes: u64,
    pub file_bytes: f64,
    /// The outputs that are written to files, of stacks and of vectors.
    pub file_outputs: [usize; 2],
    pub kept_bytes: f64,
    pub tile_registers: usize,
    pub vector_registers: usize,
    pub resident_bytes: f64,
}

#[derive(Default)]
pub(super) struct Band {
    pub width: u64,
    /// The operations for each of its values.
    pub operations: f64,
    pub mergeable: States,
    pub whole: States,
    pub in_place: States,
}

/// The aggregators of a band, added up.
#[derive(Default, Clone, Copy)]
pub(super) struct States {
    pub count: f64,
    pub fixed_bytes: f64,
    pub column_bytes: f64,
}

pub(super) struct Read<'p> {
    pub rows: u64,
    /// The width and the bytes of a value of each band.
    pub bands: Vec<(u64, u64)>,
    /// Nothing for a kept copy.
    pub input: Option<&'p InputStatistics>,
}

impl<'p> Load<'p> {
    pub fn of(space: &Space<'p>, draft: &Draft) -> Self {
        let (schedule, extent) = (&draft.schedule, space.problem.statistics.extent(draft.domain));
        let is_pass = schedule.scans_stack();
        let widths = if is_pass || draft.sweep == Sweep::Columns { &extent.bands[..] } else { &[] };
        let read = |(&id, &is_copy): (&NodeId, &bool)| {
            let (rows, widths) = space.extent(id);
            let bands =
                widths.iter().enumerate().map(|(b, &width)| (width, space.value_bytes(id, b)));
            Read { rows, bands: bands.collect(), input: space.input(id).filter(|_| !is_copy) }
        };
        let mut load = Self {
            sweep: draft.sweep,
            rows: if is_pass || draft.sweep == Sweep::Rows { extent.rows } else { 1 },
            columns: widths.iter().sum(),
            bands: widths.iter().map(|&width| Band { width, ..Band::default() }).collect(),
            per_row: Band { width: 1, ..Band::default() },
            reads: schedule.reads.iter().zip(&draft.reads_copy).map(read).collect(),
            scans: schedule.scans(),
            holds_block: schedule.scans() > 1,
            tile_calls: 0,
            vector_calls: 0,
            vector_operations: 0.0,
            reducers: [0; 2],
            needs_scratch: false,
            scratch_bytes: 0,
            result_bytes: 0,
            file_bytes: 0.0,
            file_outputs: [0; 2],
            kept_bytes: draft.keeps.iter().map(|&id| space.kept_bytes(id)).sum(),
            tile_registers: schedule.tile_registers,
            vector_registers: schedule.vector_registers,
            resident_bytes: draft.resident_bytes,
        };
        for stage in &schedule.stages {
            stage
                .on_vectors
                .iter()
                .for_each(|step| load.add(space, step.node, &step.action, false));
            stage.on_tiles.iter().for_each(|step| load.add(space, step.node, &step.action, true));
        }
        load
    }

    fn add(&mut self, space: &Space<'_>, id: NodeId, action: &Action, is_on_tiles: bool) {
        let (mut is_in_place, mut written) = (false, &[][..]);
        match action {
            Action::Aggregate { is_in_place: in_place, outputs, .. } => {
                (is_in_place, written) = (*in_place, outputs);
            }
            Action::Write => written = std::slice::from_ref(&id),
            Action::Compute => self.needs_scratch = true,
            Action::Keep => {}
        }
        for id in written {
            let output = &space.problem.statistics.outputs[id];
            self.file_bytes += output.bytes as f64 * output.files as f64;
            self.file_outputs[usize::from(space.graph[*id].kind != Kind::Stack)] +=
                output.files as usize;
            self.result_bytes = self.result_bytes.max(8);
        }
        self.holds_block |= is_in_place;
        self.tile_calls += usize::from(is_on_tiles && !is_in_place);
        self.vector_calls += usize::from(!is_on_tiles || is_in_place);
        if let Some(infos) = space.problem.catalog.get(&id) {
            let bands = if is_on_tiles {
                &mut self.bands[..]
            } else {
                std::slice::from_mut(&mut self.per_row)
            };
            for (band, info) in bands.iter_mut().zip(infos) {
                band.operations += info.operations;
                let states = match (is_in_place, info.mergeable) {
                    (true, _) => &mut band.in_place,
                    (false, true) => &mut band.mergeable,
                    (false, false) => &mut band.whole,
                };
                states.count += 1.0;
                states.fixed_bytes += info.fixed_bytes as f64;
                states.column_bytes += if is_in_place { 0.0 } else { info.column_bytes as f64 };
                self.scratch_bytes = self.scratch_bytes.max(info.scratch_bytes);
                self.result_bytes = self.result_bytes.max(info.result_bytes);
            }
            return;
        }
        let op = &space.graph[id].op;
        if let Op::WithinRow(_) = op {
            self.reducers[usize::from(!is_on_tiles)] += 1;
            self.needs_scratch = true;
            self.result_bytes = self.result_bytes.max(24);
        }
        let operations = if *action == Action::Keep { 1.0 } else { operations(op) };
        if is_on_tiles {
            self.bands.iter_mut().for_each(|band| band.operations += operations);
        } else {
            self.vector_operations += operations;
        }
    }

    /// The length of each run of the swept axis. A task never spans two.
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        let rows = (self.sweep == Sweep::Rows).then_some(self.rows);
        let bands = self.bands.iter().filter(|_| self.sweep == Sweep::Columns);
        rows.into_iter().chain(bands.map(|band| band.width))
    }

    pub fn tasks(&self, task_length: u64) -> u64 {
        self.lengths().map(|length| length.div_ceil(task_length)).sum()
    }

    /// The rows or columns of a block, along the sweep.
    pub fn block_length(&self, configuration: &Configuration) -> u64 {
        match self.sweep {
            Sweep::Rows => configuration.block_rows,
            Sweep::Columns => configuration.block_columns,
        }
    }

    /// Each band with the rows of its leaves, and then that of the `per_row` aggregates.
    pub fn leaves(&self) -> impl Iterator<Item = (&Band, u64)> {
        let bands = self.bands.iter().map(|band| (band, leaf_rows(self.columns)));
        bands.chain([(&self.per_row, leaf_rows(1))])
    }
}

/// The cost of one value of anything but an aggregator, where a vectorized addition costs 1.
///
/// An element-wise operator widens, loads and stores. What libm computes is not vectorized.
pub(super) fn operations(op: &Op) -> f64 {
    match op {
        Op::Unary(Unary::Exp | Unary::Log | Unary::Log1p | Unary::Sigmoid) => 80.0,
        Op::Binary(Binary::Power) => 400.0,
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Divide) => 5.0,
        Op::Unary(_) | Op::Binary(_) | Op::Where => 3.0,
        Op::WithinRow(WithinRow::ArgMin) => 20.0,
        Op::ShiftScale | Op::Spread | Op::WithinRow(_) => 2.0,
        Op::Output(_) => 4.0,
        Op::Input(_) | Op::Constant(_) | Op::AcrossRows { .. } | Op::Check { .. } => 0.0,
    }
}
