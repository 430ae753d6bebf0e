//! Sums up a draft once, so that each of its configurations is priced in a few operations.

use super::{
    cluster::OnCluster,
    scheduling::Draft,
    setting::{Prefix, Storage},
    space::Space,
    sparse::{self, Sparse},
    streamed::{self, Streamed},
};
use crate::{
    Action, Axis, Binary, Configuration, Graph, Instruction, Kind, Machine, NodeId, Op, Unary,
    WithinRow,
    geometry::{LANES, ONE_LEAF, PANEL_PARTNERS, TILE_COLUMNS, leaf_rows, selector_cells},
};

/// To find the state of one row's group: in one vector in the nearest caches, and anywhere else.
const GROUPING_OPERATIONS: [f64; 2] = [60.0, 300.0];
/// To see that no value of a row is missing, as in most tables.
const PRESENCE_OPERATIONS: f64 = 4.0;
/// To start on one row of a tile: in a fold or an element-wise kernel, and in a reduction within it.
const STARTING_OPERATIONS: [f64; 2] = [8.0, 80.0];
/// To load and store the sum of one pair for a strip, and also to clear, collect and deliver it.
const PAIR_OPERATIONS: [f64; 2] = [2.0, 6.0];
/// To store one value of a partner column by column.
const PACKING_OPERATIONS: f64 = 12.0;

#[derive(Default)]
pub(super) struct Load {
    pub by_rows: bool,
    /// The rows that are swept: 1 for a step by columns.
    pub rows: u64,
    pub columns: u64,
    /// The stack's bands. A step by rows has none.
    pub bands: Vec<Band>,
    /// The aggregates of `per_row` values, as a band of one column.
    pub per_row: Band,
    /// What each block fetches: its reads, and the vectors across the sweep that are spilled.
    pub reads: Vec<Read>,
    pub has_spilled_hold: bool,
    /// If its stack may be taken in the sparse format.
    pub sparse: Option<Sparse>,
    pub streamed: Option<Streamed>,
    /// If it is the load of the executors of a cluster.
    pub cluster: Option<OnCluster>,
    pub group_slices: u64,
    pub scans: usize,
    /// How often it goes through its rows.
    pub rounds: u32,
    /// Whether a block by columns must have every row.
    pub holds_block: bool,
    pub tile_calls: usize,
    pub vector_calls: usize,
    /// The operations for each row or column along the sweep, on vectors.
    pub vector_operations: f64,
    /// The further operations for each row of each strip.
    pub row_operations: f64,
    /// What dense kernels take to start on each row of each strip.
    pub starting_operations: f64,
    /// The reductions within the rows of a stack, and the rows of `per_column` values that have one.
    pub reducers: [u64; 2],
    /// What the selections within a row hold for each row of a block.
    pub selector_bytes: f64,
    /// The padded partners of all pairwise reductions, and the operations to pack a column of them.
    pub partners: f64,
    pub packing_operations: f64,
    /// Whether operands may have to be widened.
    pub needs_scratch: bool,
    /// The most that one call allocates.
    pub scratch_bytes: f64,
    /// The most bytes of a result for each row or column along the sweep.
    pub result_bytes: f64,
    /// The greatest length of an extra axis.
    pub breadth: f64,
    pub file_bytes: f64,
    pub spilled_bytes: f64,
    /// The values that are written to files, of stacks and of vectors.
    pub file_outputs: [f64; 2],
    pub kept_bytes: f64,
    pub tile_registers: usize,
    /// The values of all vector registers for each row or column along the sweep.
    pub vector_values: f64,
    pub resident_bytes: f64,
}

#[derive(Default)]
pub(super) struct Band {
    pub width: u64,
    /// The operations for each of its values.
    pub operations: f64,
    /// The rows of the longest leaf of a mergeable aggregate.
    pub longest_leaf: u64,
    pub mergeable: States,
    pub whole: States,
    pub in_place: States,
}

/// The aggregators of a band, added up.
#[derive(Default, Clone, Copy)]
pub(super) struct States {
    /// One for each group, and of those the ones that are allocated apart.
    pub count: f64,
    pub objects: f64,
    pub fixed_bytes: f64,
    pub column_bytes: f64,
    /// Of those, the bytes that one row is folded into.
    pub folded_bytes: f64,
}

pub(super) struct Read {
    pub kind: Kind,
    pub rows: u64,
    /// The width and the bytes of a value of each band.
    pub bands: Vec<(u64, u64)>,
    pub storage: Storage,
    /// Whether it lies across the sweep, so that it is fetched again for each block.
    pub is_held: bool,
}

impl Read {
    pub fn of(space: &Space<'_>, id: NodeId, storage: Storage, is_held: bool) -> Self {
        let (rows, bands) = space.topology.extent(id);
        Self { kind: space.graph[id].kind, rows, bands: bands.collect(), storage, is_held }
    }

    /// The most rows and columns of it in a block of this shape. An extra axis is never cut.
    pub fn block(&self, (rows, columns): (u64, u64)) -> (u64, u64) {
        let rows = if self.kind.has_rows() { rows.min(self.rows) } else { self.rows };
        (rows, if self.kind.has_columns() { columns } else { u64::MAX })
    }
}

impl Load {
    pub fn of(space: &Space<'_>, draft: &Draft, prefix: Prefix, group_slices: u64) -> Self {
        let (schedule, extent) = (&draft.schedule, space.problem.statistics.extent(draft.domain));
        let (is_pass, by_rows, setting) =
            (schedule.scans_stack(), draft.axis == Axis::Rows, space.setting);
        let widths = if is_pass || !by_rows { &extent.bands[..] } else { &[] };
        let reads = schedule
            .reads
            .iter()
            .map(|&id| Read::of(space, id, setting.storage(id, prefix), false))
            .map(|read| match read.kind {
                Kind::PerColumn => Read { rows: read.rows.div_ceil(group_slices), ..read },
                _ => read,
            });
        let spilled = schedule.holds.iter().filter(|&&id| setting.is_spilled(id));
        let spilled = spilled.map(|&id| Read::of(space, id, setting.storage_of_hold(id), true));
        let mut load = Self {
            by_rows,
            rows: if is_pass || by_rows { extent.rows } else { 1 },
            columns: widths.iter().sum(),
            bands: widths.iter().map(|&width| Band { width, ..Band::default() }).collect(),
            per_row: Band { width: 1, ..Band::default() },
            has_spilled_hold: spilled.clone().next().is_some(),
            reads: reads.chain(spilled).collect(),
            sparse: sparse::load(space, draft, prefix),
            streamed: streamed::load(space, draft),
            group_slices,
            scans: schedule.scans(),
            rounds: 1,
            holds_block: schedule.scans() > 1,
            breadth: 1.0,
            tile_registers: schedule.tile_registers,
            resident_bytes: space.resident_bytes(draft.beside.iter().copied()),
            ..Self::default()
        };
        for &id in draft.keeps.iter().filter(|&&id| space.graph[id].kind != Kind::Scalar) {
            load.kept_bytes += space.topology.bytes(id);
            if setting.is_spilled(id) {
                load.spilled_bytes += space.topology.bytes(id);
                load.write(space, id, 1.0);
            }
        }
        let mut registers = vec![0.0f64; schedule.vector_registers];
        for stage in &schedule.stages {
            let steps = stage.on_vectors.iter().map(|step| (step, false));
            for (step, is_on_tiles) in steps.chain(stage.on_tiles.iter().map(|step| (step, true))) {
                load.add(space, step, is_on_tiles);
                if let Some(at) = step.result.filter(|_| space.graph[step.node].kind != Kind::Stack)
                {
                    registers[at] =
                        registers[at].max(load.breadth_of(space.graph, step.node) as f64);
                }
            }
        }
        load.vector_values += registers.iter().sum::<f64>();
        load
    }

    /// Only a draft in which all extra axes are of the same groups is sliced.
    fn breadth_of(&self, graph: &Graph, id: NodeId) -> u64 {
        graph[id].breadth().div_ceil(self.group_slices)
    }

    fn write(&mut self, space: &Space<'_>, id: NodeId, files: f64) {
        let node = &space.graph[id];
        let is_cut = node.kind == Kind::PerColumn && self.columns > LANES as u64;
        let pieces = if is_cut { self.breadth_of(space.graph, id) as f64 } else { 1.0 };
        self.file_outputs[usize::from(node.kind != Kind::Stack)] += files * pieces;
    }

    fn add(&mut self, space: &Space<'_>, step: &Instruction, is_on_tiles: bool) {
        let (id, graph, machine) = (step.node, space.graph, &space.problem.machine);
        let (mut is_in_place, mut written) = (false, &[][..]);
        match &step.action {
            Action::Aggregate { is_in_place: in_place, is_scaled, outputs, .. } => {
                self.needs_scratch |= is_scaled;
                (is_in_place, written) = (*in_place, outputs);
            }
            Action::Write => written = std::slice::from_ref(&step.node),
            Action::Compute => self.needs_scratch = true,
            Action::Keep => {}
        }
        let own = self.breadth_of(graph, id) as f64;
        // An aggregator hands on a few groups at a time.
        let at_once = if matches!(graph[id].op, Op::AcrossRows { .. }) { 1.0 } else { own };
        for &id in written {
            let output = &space.problem.statistics.outputs[&id];
            self.file_bytes += output.bytes as f64 * output.files as f64;
            self.write(space, id, output.files as f64);
            self.result_bytes = self.result_bytes.max(16.0 * at_once);
        }
        self.holds_block |= is_in_place;
        self.tile_calls += usize::from(is_on_tiles && !is_in_place);
        self.vector_calls += usize::from(!is_on_tiles || is_in_place);
        if is_on_tiles && !is_in_place {
            self.starting_operations += starting_operations(machine, graph, id, self.by_rows);
        }
        if let Op::AcrossRows { is_grouped, .. } = graph[id].op
            && step.action != Action::Keep
        {
            return self.add_aggregator(space, id, is_grouped, (is_on_tiles, is_in_place));
        }
        let of_operands =
            step.operands.iter().map(|&(operand, _)| self.breadth_of(graph, operand) as f64);
        // Gathering and scattering only move values, whose other axis is the sweep's.
        let breadth = match graph[id].op {
            Op::Gather => of_operands.fold(1.0, f64::max),
            Op::Scatter => own,
            _ => of_operands.fold(own, f64::max),
        };
        self.breadth = self.breadth.max(breadth);
        match graph[id].op {
            Op::WithinRow(_) => {
                self.reducers[usize::from(!is_on_tiles)] += graph[id].breadth();
                self.result_bytes = self.result_bytes.max(32.0);
            }
            Op::Pairs(_) => {
                self.partners += graph[id].breadth().next_multiple_of(PANEL_PARTNERS as u64) as f64;
                self.packing_operations += own * PACKING_OPERATIONS;
                self.result_bytes = self.result_bytes.max(16.0 * own);
            }
            Op::Kth { longest, .. } => {
                self.selector_bytes += 8.0 * (selector_cells(longest) as f64 + own) + 128.0;
                self.rounds = self.rounds.max(
                    1 + u32::from(longest > selector_cells(longest)) + u32::from(longest > 1 << 20),
                );
                self.result_bytes = self.result_bytes.max(16.0 * own);
            }
            // It fills one buffer while the register still holds the last block.
            Op::Gather if step.result.is_some() => self.vector_values += own,
            Op::Gather => self.result_bytes = self.result_bytes.max(8.0 * breadth),
            Op::Rank => self.scratch_bytes = self.scratch_bytes.max(8.0 * breadth),
            _ => {}
        }
        self.needs_scratch |= graph[id].op.is_aggregate();
        let operations = if step.action == Action::Keep {
            1.0
        } else {
            operations(machine, graph, id, !self.by_rows)
        };
        if is_on_tiles {
            self.bands.iter_mut().for_each(|band| band.operations += operations);
        } else {
            self.vector_operations += operations * breadth;
        }
    }

    fn add_aggregator(
        &mut self,
        space: &Space<'_>,
        id: NodeId,
        is_grouped: bool,
        how: (bool, bool),
    ) {
        let ((is_on_tiles, is_in_place), breadth) = (how, space.graph[id].breadth());
        let (groups, columns) = if is_grouped {
            (breadth.div_ceil(self.group_slices) as f64, 1.0)
        } else {
            (1.0, breadth as f64)
        };
        let (strips, mut holds_groups) = ((columns / TILE_COLUMNS as f64).ceil(), false);
        let mut is_sorted = is_grouped;
        let leaf =
            leaf_rows(if is_on_tiles { self.columns } else { 1 }, is_grouped.then_some(breadth));
        let bands =
            if is_on_tiles { &mut self.bands[..] } else { std::slice::from_mut(&mut self.per_row) };
        for (band, info) in bands.iter_mut().zip(space.setting.infos(id).into_iter().flatten()) {
            band.operations += space.problem.machine.operations_of(info, band.width) * columns;
            let states = match (is_in_place, info.mergeable && leaf < ONE_LEAF) {
                (true, _) => &mut band.in_place,
                (false, true) => &mut band.mergeable,
                (false, false) => &mut band.whole,
            };
            let column_bytes = if is_in_place { 0.0 } else { info.column_bytes as f64 * columns };
            (holds_groups, is_sorted) =
                (holds_groups || info.holds_groups, is_sorted || info.is_masked);
            states.count += strips * groups;
            states.objects += strips * if info.holds_groups { 1.0 } else { groups };
            states.fixed_bytes += info.fixed_bytes as f64 * strips * groups;
            states.column_bytes += column_bytes * groups;
            states.folded_bytes += column_bytes;
            band.longest_leaf = band.longest_leaf.max(if info.mergeable { leaf } else { 0 });
            self.rounds = self.rounds.max(info.rounds);
            self.scratch_bytes = self.scratch_bytes.max(info.scratch_bytes as f64);
            self.result_bytes = self.result_bytes.max(info.result_bytes as f64 + 8.0);
        }
        let is_far = groups * 32.0 > space.problem.machine.cache_bytes;
        self.row_operations += space.problem.machine.group_cost
            * match (is_sorted, holds_groups) {
                (true, false) => GROUPING_OPERATIONS[1],
                (true, true) if !is_grouped => PRESENCE_OPERATIONS,
                (true, true) if is_far => GROUPING_OPERATIONS[1],
                (_, true) => GROUPING_OPERATIONS[0],
                (false, false) => 0.0,
            };
    }

    /// How often it goes through its blocks.
    pub fn sweeps(&self) -> f64 {
        f64::from(self.rounds) * self.group_slices as f64
    }

    pub fn reduces_within_rows(&self) -> bool {
        self.reducers != [0, 0] || self.partners > 0.0
    }

    /// The length of each run of the swept axis. A task never spans two.
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        let bands = self.bands.iter().filter(|_| !self.by_rows);
        self.by_rows.then_some(self.rows).into_iter().chain(bands.map(|band| band.width))
    }

    pub fn tasks(&self, task_length: u64) -> u64 {
        self.lengths().map(|length| length.div_ceil(task_length)).sum()
    }

    /// The rows or columns of a block, along the sweep.
    pub fn block_length(&self, configuration: &Configuration) -> u64 {
        if self.by_rows { configuration.block_rows } else { configuration.block_columns }
    }

    /// Each band with the rows of its shortest leaves, and then that of the `per_row` aggregates.
    pub fn leaves(&self) -> impl Iterator<Item = (&Band, u64)> {
        let bands = self.bands.iter().map(|band| (band, leaf_rows(self.columns, None)));
        bands.chain([(&self.per_row, leaf_rows(1, None))])
    }
}

/// The cost of starting on one row of one dense tile.
pub(super) fn starting_operations(
    machine: &Machine,
    graph: &Graph,
    id: NodeId,
    is_by_rows: bool,
) -> f64 {
    match graph[id].op {
        Op::WithinRow(_) => STARTING_OPERATIONS[1] * machine.row_cost,
        Op::Pairs(_) => PAIR_OPERATIONS[usize::from(is_by_rows)] * graph[id].breadth() as f64,
        _ => STARTING_OPERATIONS[0],
    }
}

/// The cost of one value of anything but an aggregator, where a vectorized addition costs 1.
///
/// An element-wise operator widens, loads and stores. What libm computes is not vectorized.
pub(super) fn operations(machine: &Machine, graph: &Graph, id: NodeId, is_by_columns: bool) -> f64 {
    let Machine { elementwise_cost, function_cost, row_cost, .. } = *machine;
    match &graph[id].op {
        Op::Unary(Unary::Exp | Unary::Sigmoid) => 16.0 * elementwise_cost,
        Op::Unary(Unary::Log | Unary::Log1p) => 80.0 * function_cost,
        Op::Binary(Binary::Power) | Op::Rank => 400.0 * function_cost,
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Divide) => 5.0 * elementwise_cost,
        Op::Unary(_) | Op::Binary(_) | Op::Where => 3.0 * elementwise_cost,
        Op::AlongExtra(WithinRow::ArgMin) => 6.0 * elementwise_cost,
        Op::WithinRow(WithinRow::ArgMin) | Op::AlongExtra(_) | Op::Index | Op::Scatter => {
            20.0 * function_cost
        }
        Op::Random => 40.0 * function_cost,
        Op::Kth { .. } => 12.0 * machine.select_cost,
        Op::Pairs(_) => {
            let partners = graph[id].breadth().next_multiple_of(PANEL_PARTNERS as u64) as f64;
            let is_halved = is_by_columns && graph.is_symmetric(id);
            let partners =
                if is_halved { (partners + PANEL_PARTNERS as f64) / 2.0 } else { partners };
            0.5 * machine.pair_cost * partners
        }
        Op::WithinRow(WithinRow::Min | WithinRow::Max) => 3.0 * row_cost,
        Op::WithinRow(_) => 1.5 * row_cost,
        Op::ShiftScale
        | Op::Spread
        | Op::Expand
        | Op::PerTensor(_)
        | Op::Enter(_)
        | Op::Next(_) => 2.0 * elementwise_cost,
        Op::Output(_) | Op::Gather => 4.0 * elementwise_cost,
        _ => 0.0,
    }
}
