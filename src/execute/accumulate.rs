//! The running state of one aggregate in one worker.

use std::sync::Arc;

use aggplan_aggregators::{
    Aggregator, Intrinsic, RowPartial, RowReducer, RowReduction, RowTerms, Tile,
};
use aggplan_planner::{
    Binary, NodeId, Op, WithinRow,
    geometry::{self, TILE_COLUMNS, leaf_rows},
};

use super::{
    call::Position,
    elementwise::{Scratch, compute},
    pairwise::Pairwise,
    round::{Round, Window},
};
use crate::{DType, Result};

const _: () = assert!(
    geometry::LEAF_COLUMNS == RowReducer::LEAF_COLUMNS
        && geometry::LANES == RowReducer::LANES
        && geometry::ROW_PARTIAL_BYTES == size_of::<RowPartial>()
);

/// An aggregate across rows: one aggregator for each strip of a tile's width.
#[derive(Default)]
pub(super) struct Strips(Vec<Strip>);

/// Starts a new aggregator at each leaf, and combines the finished ones pairwise.
struct Strip {
    intrinsic: Arc<Intrinsic>,
    leaf_rows: u64,
    open: Option<Aggregator>,
    closed: Pairwise<Aggregator>,
}

/// The part of each strip among `windows`.
pub(super) fn strips(windows: &[Window]) -> impl Iterator<Item = Window> {
    windows.iter().flat_map(|&Window { band, ref columns }| {
        columns.clone().step_by(TILE_COLUMNS).map(move |start| Window {
            band,
            columns: start..columns.end.min(start + TILE_COLUMNS as u64),
        })
    })
}

pub(super) fn merged(
    mut earlier: Aggregator,
    later: Aggregator,
) -> aggplan_aggregators::Result<Aggregator> {
    earlier.merge(later).map(|()| earlier)
}

impl Strips {
    pub fn new(round: &Round<'_>, id: NodeId, windows: &[Window]) -> Result<Self> {
        let (prepared, graph) = (round.run.prepared, round.run.prepared.graph());
        let columns = if graph[id].kind.has_columns() {
            prepared.problem.statistics.extent(round.node.domain).columns()
        } else {
            1
        };
        let mut made = Vec::<Strip>::with_capacity(strips(windows).count());
        let mut last = None;
        for strip in strips(windows) {
            let is_like_last =
                last.replace((strip.band, strip.width())) == Some((strip.band, strip.width()));
            let intrinsic = match made.last().filter(|_| is_like_last) {
                Some(last) => last.intrinsic.clone(),
                None => Arc::new(prepared.types.intrinsic(graph, id, strip.band, strip.width())),
            };
            let mut open = round.run.registry.create(intrinsic.clone())?;
            let is_mergeable =
                prepared.types.description(id, strip.band).is_some_and(|it| it.mergeable);
            if !is_mergeable {
                open.expect_inputs(round.rows as usize);
            }
            let leaf_rows = if is_mergeable { leaf_rows(columns) } else { u64::MAX };
            made.push(Strip {
                intrinsic,
                leaf_rows,
                open: Some(open),
                closed: Pairwise::default(),
            });
        }
        Ok(Self(made))
    }

    /// Feeds the next rows of one strip: its values, and their weights if it has any.
    pub fn feed(
        &mut self,
        round: &Round<'_>,
        strip: usize,
        inputs: &[Tile<'_>],
    ) -> aggplan_aggregators::Result<()> {
        let Strip { intrinsic, leaf_rows, open, closed } = &mut self.0[strip];
        let (rows, mut done) = (inputs[0].rows(), 0);
        while done < rows {
            if let Some(leaf) = open.take_if(|open| open.input_count() == *leaf_rows) {
                closed.push(leaf, merged)?;
            }
            let open = match open {
                Some(open) => open,
                None => open.insert(round.run.registry.create(intrinsic.clone())?),
            };
            let count = (*leaf_rows - open.input_count()).min((rows - done) as u64) as usize;
            let part = |at: usize| inputs[at].part(done..done + count, 0..inputs[at].columns());
            open.accumulate_tiles(&[part(0), part(inputs.len() - 1)][..inputs.len()])?;
            done += count;
        }
        Ok(())
    }

    /// The aggregator of all the rows that a strip was fed.
    pub fn take(&mut self, strip: usize) -> aggplan_aggregators::Result<Aggregator> {
        let Strip { open, closed, .. } = &mut self.0[strip];
        let last = open.take().expect("a strip is fed at least one row");
        if closed.is_empty() {
            return Ok(last);
        }
        closed.push(last, merged)?;
        Ok(closed.take(merged)?.expect("a leaf was just pushed"))
    }

    /// Gives a strip its aggregator back, to be used again.
    pub fn recycle(&mut self, strip: usize, mut aggregator: Aggregator) {
        aggregator.reset();
        self.0[strip].open = Some(aggregator);
    }

    pub fn into_aggregators(mut self) -> aggplan_aggregators::Result<Vec<Aggregator>> {
        (0..self.0.len()).map(|strip| self.take(strip)).collect()
    }
}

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
