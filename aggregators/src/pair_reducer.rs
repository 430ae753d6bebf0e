//! Reductions of each row with each of several partners, in an order that depends on the columns
//! alone: from left to right within a leaf, and the leaves pairwise, as in a [`RowReducer`].

use alloc::vec::Vec;

use crate::{
    Buffer, Level, SparseTile, Tile,
    internal::RowReducer,
    kernels::{PANEL, add_pairs, add_panels, pack_panel},
    sparse::keeps_digits,
};

const LEAF_COLUMNS: usize = RowReducer::LEAF_COLUMNS;
/// Partners are widened this many columns at a time.
const PACKED_AT_ONCE: usize = 512;

/// What to compute of a row and a partner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PairReduction {
    /// The sum of their products.
    Dot,
    /// The sum of their squared differences, which is accurate however far from 0 they are.
    SquaredDistance,
}

/// Rows, stored column by column in panels of eight.
#[derive(Debug, Default)]
pub struct Partners {
    panels: Buffer,
    count: usize,
    columns: usize,
    /// The squared norm of each partner, once a sparse tile has needed it.
    squares: Vec<[f64; PANEL]>,
}

impl Partners {
    /// Takes the rows of a tile in place of the old ones. `scratch` grows to 4,096 f64 at most.
    pub fn pack(&mut self, level: Level, tile: &Tile<'_>, scratch: &mut Buffer) {
        (self.count, self.columns) = (tile.rows(), tile.columns());
        self.squares.clear();
        let panels = self.panels.reuse_as(self.count.div_ceil(PANEL) * self.columns);
        for (index, panel) in panels.chunks_exact_mut(self.columns.max(1)).enumerate() {
            let rows = index * PANEL..self.count.min((index + 1) * PANEL);
            for (start, out) in (0..).step_by(PACKED_AT_ONCE).zip(panel.chunks_mut(PACKED_AT_ONCE))
            {
                let part = tile.part(rows.clone(), start..start + out.len());
                let part =
                    if part.dtype().is_float() { part } else { part.widened(level, scratch) };
                pack_panel(level, &part, out);
            }
        }
    }

    fn panels(&self) -> impl Iterator<Item = &[[f64; PANEL]]> + Clone {
        bytemuck::cast_slice(&self.panels).chunks_exact(self.columns.max(1))
    }

    /// Appends the reduction of each row with each partner, row by row. Distances come from the
    /// partners' norms, unless that would cancel most of their digits.
    pub fn reduce_sparse(&mut self, how: PairReduction, tile: &SparseTile<'_>, out: &mut Vec<f64>) {
        let is_distance = how == PairReduction::SquaredDistance;
        if is_distance && self.squares.is_empty() {
            let add = |sums: [f64; PANEL], values: &[f64; PANEL]| {
                core::array::from_fn(|lane| sums[lane] + values[lane] * values[lane])
            };
            self.squares = self.panels().map(|it| it.iter().fold([0.0; PANEL], add)).collect();
        }
        for row in 0..tile.rows() {
            let (columns, values) = tile.row(row);
            for (index, panel) in self.panels().enumerate() {
                let mut sums = [0.0; PANEL];
                for (&column, &value) in columns.iter().zip(values) {
                    for (sum, partner) in sums.iter_mut().zip(panel[column as usize]) {
                        *sum += value * if is_distance { value - 2.0 * partner } else { partner };
                    }
                }
                if is_distance {
                    for (lane, (sum, square)) in
                        sums.iter_mut().zip(self.squares[index]).enumerate()
                    {
                        *sum += square;
                        if !keeps_digits(*sum, square) {
                            *sum = tile
                                .differences(row, panel.iter().map(|it| it[lane]))
                                .map(|it| it * it)
                                .sum();
                        }
                    }
                }
                out.extend_from_slice(&sums[..PANEL.min(self.count - index * PANEL)]);
            }
        }
    }
}

/// Reduces one run of columns of some rows with their partners, fed a tile at a time.
#[derive(Debug)]
pub struct PairReducer {
    level: Level,
    reduction: PairReduction,
    /// Whether the partners are the rows themselves, so that half of the pairs need no work.
    is_symmetric: bool,
    rows: usize,
    partners: usize,
    columns: usize,
    /// The sums of the open leaf, and then those of each digit of the count of finished leaves.
    sums: Buffer,
}

impl PairReducer {
    /// Partners are padded to a multiple of this.
    pub const PANEL: usize = PANEL;

    /// Makes a reducer. Call [`begin`](Self::begin) before feeding it.
    pub fn new(level: Level, reduction: PairReduction, is_symmetric: bool) -> Self {
        let (rows, partners, columns, sums) = Default::default();
        Self { level, reduction, is_symmetric, rows, partners, columns, sums }
    }

    /// Starts on a run of `columns` columns.
    pub fn begin(&mut self, rows: usize, partners: usize, columns: usize) {
        (self.rows, self.partners, self.columns) = (rows, partners, columns);
        let digits = match columns.div_ceil(LEAF_COLUMNS) {
            ..=1 => 0,
            leaves => leaves.ilog2() as usize + 1,
        };
        self.sums.reuse_as::<f64>((1 + digits) * rows * partners.next_multiple_of(PANEL));
    }

    /// Takes the tile that starts at `row` and `column` of the run, and at `packed_column` of the
    /// partners. Each row's tiles must come from left to right, and none may cross a leaf.
    pub fn feed(
        &mut self,
        (row, column): (usize, usize),
        tile: &Tile<'_>,
        (partners, packed_column): (&Partners, usize),
        scratch: &mut Buffer,
    ) {
        let (stride, end) = (self.partners.next_multiple_of(PANEL), column + tile.columns());
        assert!(column % LEAF_COLUMNS + tile.columns() <= LEAF_COLUMNS);
        let all: &mut [f64] = bytemuck::cast_slice_mut(&mut self.sums);
        let (open, digits) = all.split_at_mut(self.rows * stride);
        let open = &mut open[row * stride..][..tile.rows() * stride];
        if column.is_multiple_of(LEAF_COLUMNS) {
            open.fill(0.0);
        }
        let is_distance = self.reduction == PairReduction::SquaredDistance;
        let panels = partners.panels().map(|panel| &panel[packed_column..][..tile.columns()]);
        if self.is_symmetric && row.is_multiple_of(PANEL) && tile.rows().is_multiple_of(PANEL) {
            // The rows are among the partners, where they are f64 and side by side already.
            let owns = panels.clone().enumerate().skip(row / PANEL);
            for ((last, own), open) in owns.zip(open.chunks_mut(PANEL * stride)) {
                for (index, panel) in panels.clone().take(last + 1).enumerate() {
                    add_panels(
                        self.level,
                        is_distance,
                        own,
                        panel,
                        (&mut open[index * PANEL..], stride),
                    );
                }
            }
        } else {
            let tile = tile.widened(self.level, scratch);
            let needed = if self.is_symmetric { row + tile.rows() } else { self.partners };
            for (index, panel) in panels.take(needed.div_ceil(PANEL)).enumerate() {
                add_pairs(
                    self.level,
                    is_distance,
                    &tile,
                    panel,
                    (&mut open[index * PANEL..], stride),
                );
            }
        }
        if !digits.is_empty() && (end.is_multiple_of(LEAF_COLUMNS) || end == self.columns) {
            let carries = (column / LEAF_COLUMNS).trailing_ones() as usize;
            let start = |digit: usize| (digit * self.rows + row) * stride;
            for digit in 0..carries {
                open.iter_mut().zip(&digits[start(digit)..]).for_each(|(sum, left)| *sum += left);
            }
            digits[start(carries)..][..open.len()].copy_from_slice(open);
        }
    }

    /// Adds the run to `totals`, which has a value for each partner of each row, or is empty.
    pub fn add_to(&self, totals: &mut Vec<f64>) {
        let (stride, leaves) =
            (self.partners.next_multiple_of(PANEL), self.columns.div_ceil(LEAF_COLUMNS));
        totals.reserve_exact(self.rows * self.partners - totals.len());
        let mut layers = bytemuck::cast_slice::<_, f64>(&self.sums).chunks(self.rows * stride);
        let open = layers.next().filter(|_| leaves == 1);
        if let Some(open) = open.filter(|_| !self.is_symmetric && totals.is_empty()) {
            let run = if stride == self.partners { open.len() } else { self.partners };
            return open
                .chunks(run.max(stride))
                .for_each(|sums| totals.extend_from_slice(&sums[..run]));
        }
        totals.resize(self.rows * self.partners, 0.0);
        let digits = layers.enumerate().filter(|(digit, _)| leaves >> digit & 1 == 1);
        let layers: Vec<_> = open.into_iter().chain(digits.map(|(_, layer)| layer)).collect();
        for (row, totals) in totals.chunks_exact_mut(self.partners).enumerate() {
            for (partner, total) in totals.iter_mut().enumerate() {
                let is_mirrored = self.is_symmetric && partner > row;
                let at = if is_mirrored { partner * stride + row } else { row * stride + partner };
                *total += layers.iter().fold(0.0, |right, layer| layer[at] + right);
            }
        }
    }
}
