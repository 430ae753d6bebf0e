//! The running state of a reduction within rows, or of pairs of rows, in one worker.

use aggplan_aggregators::{
    Tile,
    internal::{
        PairReducer, PairReduction, Partners, RowPartial, RowReducer, RowReduction, RowTerms,
        SparseRows,
    },
};
use aggplan_planner::{Binary, NodeId, Op, Pairwise, Place, WithinRow, geometry};

use super::{
    call::Position,
    elementwise::{Scratch, compute},
    round::{Round, Window},
};
use crate::{DType, Result};

const _: () = assert!(
    geometry::LEAF_COLUMNS == RowReducer::LEAF_COLUMNS
        && geometry::LANES == RowReducer::LANES
        && geometry::ROW_PARTIAL_BYTES == size_of::<RowPartial>()
        && geometry::PANEL_PARTNERS == PairReducer::PANEL
        && geometry::SPARSE_VALUE_BYTES == SparseRows::VALUE_BYTES
        && geometry::SPARSE_ROW_BYTES == SparseRows::ROW_BYTES
);

/// A reduction within rows.
pub(super) struct Reducer {
    pub reduction: RowReduction,
    reducer: RowReducer,
    /// For each row, the reduction of the runs of columns that are done.
    pub partials: Vec<RowPartial>,
    rows: usize,
}

pub(super) fn reduction(op: &Op) -> Option<RowReduction> {
    let Op::WithinRow(op) = op else { return None };
    Some(match op {
        WithinRow::Sum => RowReduction::Sum,
        WithinRow::Norm => RowReduction::Norm,
        WithinRow::Min => RowReduction::Min,
        WithinRow::Max => RowReduction::Max,
        WithinRow::ArgMin => RowReduction::ArgMin,
    })
}

impl Reducer {
    pub fn new(round: &Round<'_>, reduction: RowReduction) -> Self {
        Self {
            reduction,
            reducer: RowReducer::new(round.run.level, reduction),
            partials: Vec::new(),
            rows: 0,
        }
    }

    pub fn begin_run(&mut self, round: &Round<'_>, rows: usize, run: &Window) {
        self.rows = rows;
        let band_start = round.run.prepared.layout.bands[run.band].start;
        self.reducer.begin(rows, band_start + run.columns.start, run.width());
    }

    /// Runs are combined from left to right.
    pub fn end_run(&mut self) {
        let run = (0..self.rows).map(|row| self.reducer.partial(row));
        if self.partials.is_empty() {
            self.partials.reserve_exact(self.rows);
            self.partials.extend(run);
        } else {
            self.partials
                .iter_mut()
                .zip(run)
                .for_each(|(left, right)| *left = self.reduction.combine(*left, right));
        }
    }

    pub fn feed(
        &mut self,
        round: &Round<'_>,
        id: NodeId,
        &Position { spot, in_run: (row, column), .. }: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let [wide @ .., terms] = &mut scratch.operands;
        let terms = match *operands {
            [values, partner] if values.dtype().is_float() => RowTerms::Paired(values, partner),
            // Integers are multiplied or subtracted exactly, as they would be without fusion.
            [values, partner] => {
                let op = if self.reduction == RowReduction::Sum {
                    Binary::Multiply
                } else {
                    Binary::Subtract
                };
                let dtype = if partner.dtype().is_float() { DType::F64 } else { DType::I64 };
                let (rows, columns) = (values.rows(), values.columns());
                compute(
                    round.run.level,
                    &Op::Binary(op),
                    dtype,
                    operands,
                    (rows, columns),
                    wide,
                    terms,
                )
                .map_err(|unfit| round.run.overflow(id, spot, columns, unfit))?;
                RowTerms::Values(Tile::strided(dtype, terms, rows, columns, columns)?)
            }
            _ => RowTerms::Values(operands[0]),
        };
        self.reducer.feed(row, column, terms, &mut wide[0]);
        Ok(())
    }
}

/// A reduction of each row with each of its partners.
pub(super) struct Pairs {
    pub reduction: PairReduction,
    reducer: PairReducer,
    partners: usize,
    /// For each of a block's windows, the columns of the partners that were packed last.
    packed: Vec<(Option<Window>, Partners)>,
    /// For each row and partner, the reduction of the runs of columns that are done.
    pub totals: Vec<f64>,
}

impl Round<'_> {
    /// Whether these partners are only ever paired with the block that they are a copy of, so that no copy is needed.
    pub(super) fn packs_in_place(&self, partners: NodeId) -> bool {
        let (graph, steps) = (self.run.prepared.graph(), self.node.schedule.instructions());
        let mut users = steps.filter(|step| step.operands.iter().any(|it| it.0 == partners));
        !self.by_rows
            && self.node.configuration.block_rows >= self.rows
            && users.all(|step| {
                matches!(graph[step.node].op, Op::Pairs(_))
                    && graph.is_symmetric(step.node)
                    && matches!(step.operands[0].1, Place::Read(_))
            })
    }
}

impl Pairs {
    pub fn new(round: &Round<'_>, id: NodeId, op: Pairwise) -> Self {
        let reduction = match op {
            Pairwise::Dot => PairReduction::Dot,
            Pairwise::SquaredDistance => PairReduction::SquaredDistance,
        };
        // By rows a block does not have the rows that mirror its own.
        let is_symmetric = !round.by_rows && round.run.prepared.graph().is_symmetric(id);
        let reducer = PairReducer::new(round.run.level, reduction, is_symmetric);
        Self {
            reduction,
            reducer,
            partners: round[id].breadth() as usize,
            packed: Vec::new(),
            totals: Vec::new(),
        }
    }

    pub fn begin_run(&mut self, rows: usize, run: &Window) {
        self.reducer.begin(rows, self.partners, run.width());
    }

    pub fn end_run(&mut self) {
        self.reducer.add_to(&mut self.totals);
    }

    /// Packs the partners' values in one of a block's windows, unless they are there from the last.
    pub fn pack(
        &mut self,
        round: &Round<'_>,
        (index, window): (usize, &Window),
        partners: &Tile<'_>,
        scratch: &mut Scratch,
    ) -> &mut Partners {
        if self.packed.len() <= index {
            self.packed.resize_with(index + 1, Default::default);
        }
        let (columns, packed) = &mut self.packed[index];
        if columns.replace(window.clone()).as_ref() != Some(window) {
            packed.pack(round.run.level, partners, &mut scratch.operands[0]);
        }
        packed
    }

    pub fn feed(&mut self, position: &Position, tile: &Tile<'_>, scratch: &mut Scratch) {
        let (index, column) = position.in_window;
        self.reducer.feed(
            position.in_run,
            tile,
            (&self.packed[index].1, column),
            &mut scratch.operands[0],
        );
    }
}
