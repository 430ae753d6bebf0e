//! The scans of the dense tiles of a block, for the instructions of one stage.

use std::ops::Range;

use aggplan_aggregators::Tile;
use aggplan_planner::{
    CHAIN_INPUTS, Op,
    geometry::{TILE_COLUMNS, tile_rows},
};

use super::{
    chain::Chain,
    registers::{Bank, Registers, Source},
    slot::Slot,
};
use crate::{
    Result,
    execute::{
        kernels::Scratch,
        ranges::{Area, ColumnRange, Section, TileOrigin, TileShape, cut, len},
        reductions::{Feeding, Position},
        round::Round,
        stop::Stop,
    },
    tensors::Block,
};

/// A weighted aggregate by groups has three, and then the stack if values may be missing.
const MOST_OPERANDS: usize = 4;

pub(super) struct Scan<'s, 'r> {
    pub round: &'r Round<'r>,
    pub slots: &'s mut [Slot<'r>],
    pub registers: &'s mut Registers<'r>,
    pub tiles: &'s mut Bank,
    pub scratch: &'s mut Scratch,
    pub block: &'s Section,
    /// Whether the block is fetched whole. If not, each scan fetches a panel at a time.
    pub is_held: bool,
}

/// What a scan does with each tile.
enum Call<'c, 'r> {
    Slot(&'c mut Slot<'r>),
    Chain(&'c Chain<'r>),
}

/// One tile, by its rows and columns within its area.
struct TileOfArea {
    position: Position,
    rows: Range<usize>,
    columns: Range<usize>,
    /// How far down the next rows are, which a call may ask for.
    rows_ahead: usize,
}

/// Whether any of these slots needs all its rows again.
pub(super) fn next_round(slots: &mut [Slot<'_>]) -> bool {
    let mut goes_on = false;
    for reduction in slots.iter_mut().filter_map(|slot| slot.reduction.as_mut()) {
        goes_on |= reduction.next_round();
    }
    goes_on
}

impl Scan<'_, '_> {
    /// One scan that the slots share, then those that single ones ask for, then any further rounds.
    pub fn run(&mut self) -> Result<(), Stop> {
        let round = self.round;
        let shares_scan =
            |slot: &Slot<'_>| matches!(slot.feeding(), None | Some(Feeding::Tiles { .. }));
        self.scan_block(shares_scan)?;
        for slot in 0..self.slots.len() {
            if self.slots[slot].feeding() == Some(Feeding::ByItself) {
                self.scan_for(slot)?;
            }
        }
        // By columns a block has all the rows, so it is here that they are given again.
        while !round.by_rows() && next_round(self.slots) {
            let is_within_rows =
                |slot: &Slot<'_>| matches!(round[slot.instruction.node].op, Op::WithinRows(_));
            self.scan_block(|slot| shares_scan(slot) && !is_within_rows(slot))?;
        }
        Ok(())
    }

    fn scan_block(&mut self, takes_part: impl Fn(&Slot<'_>) -> bool) -> Result<(), Stop> {
        for slot in self.slots.iter_mut() {
            slot.is_active = takes_part(slot);
        }
        if self.slots.iter().all(|slot| !slot.is_active || slot.only_computes()) {
            return Ok(());
        }
        for (index, range) in self.block.columns.iter().enumerate() {
            self.scan_range(index, range)?;
        }
        Ok(())
    }

    /// Feeds one slot what it asks for, with the element-wise work before it.
    fn scan_for(&mut self, own: usize) -> Result<(), Stop> {
        let round = self.round;
        for (at, slot) in self.slots.iter_mut().enumerate() {
            slot.is_active = at == own || at < own && slot.only_computes();
        }
        while let Some(ranges) =
            self.slots[own].reduction.as_mut().and_then(|it| it.next_scan(round))
        {
            for range in &ranges {
                let index = self.block.columns.iter().position(|all| all.band == range.band);
                self.scan_range(index.expect("a block by rows has every band"), range)?;
            }
        }
        Ok(())
    }

    /// Runs the active slots on some columns of one of the block's column ranges.
    fn scan_range(&mut self, index: usize, range: &ColumnRange) -> Result<(), Stop> {
        let configuration = &self.round.node.configuration;
        if self.is_held {
            let area = self.block.area(index);
            let first = (range.columns.start - area.range.columns.start) as usize;
            return self.scan_area(&area, first..first + range.width());
        }
        for rows in cut(self.block.rows.clone(), configuration.block_rows) {
            for range in range.cut(configuration.block_columns) {
                let panel = Area { rows: rows.clone(), range, index };
                if !self.passes_over(&panel) {
                    self.round.env.session.go_on()?;
                    self.registers.fetch_area(&panel)?;
                    self.scan_area(&panel, 0..panel.range.width())?;
                }
            }
        }
        Ok(())
    }

    /// Leaves a panel unread if all that a scan does is one aggregate, in which its rows weigh 0.
    fn passes_over(&mut self, panel: &Area) -> bool {
        let round = self.round;
        if round.by_rows() || round.unguarded[panel.range.band].contains(&true) {
            return false;
        }
        let mut effects =
            self.slots.iter_mut().filter(|slot| slot.is_active && !slot.only_computes());
        let (Some(Slot { instruction, reduction: Some(reduction), .. }), None) =
            (effects.next(), effects.next())
        else {
            return false;
        };
        let values = &round.run.values;
        let weights = round.env.graph.weights(instruction.node).and_then(|id| values.kept.get(&id));
        let Some(weights) = weights else { return false };
        let mut block = Block::default();
        let fetched = weights.fetch(
            panel.rows.clone(),
            &ColumnRange::of_breadth(1),
            &mut block,
            &values.other_bytes_read,
        );
        let is_weightless =
            |weights: Tile<'_>| (0..weights.rows()).all(|row| weights.float(row, 0) == 0.0);
        fetched.is_ok()
            && block.tile().is_ok_and(is_weightless)
            && reduction.pass_over(len(&panel.rows) as u64)
    }

    /// Runs the active slots on each tile of some columns of an area that has been fetched.
    fn scan_area(&mut self, area: &Area, columns: Range<usize>) -> Result<(), Stop> {
        let round = self.round;
        let registers = &*self.registers;
        let mut calls = Vec::with_capacity(self.slots.len());
        let mut active = self.slots.iter_mut().filter(|slot| slot.is_active);
        while let Some(slot) = active.next() {
            if slot.chain_for(round, area.range.band, columns.len()).is_some() {
                let chain = slot.chain.as_ref().expect("it starts one");
                let sources = chain.inputs.iter().map(|&input| registers.source(input, area));
                calls.push((sources.collect::<Result<_>>()?, Call::Chain(chain)));
                active.by_ref().take(chain.len() - 1).for_each(drop);
                continue;
            }
            if let Some(reduction) = &mut slot.reduction
                && let Feeding::Tiles { partners: Some(partners) } = reduction.describe()
            {
                reduction.pack(round, area, &registers.operand(partners, area)?, self.scratch);
            }
            calls.push((registers.sources(slot.instruction, area)?, Call::Slot(slot)));
        }
        let height = len(&area.rows);
        let tile_height = tile_rows(columns.len());
        // So many rows go through every kernel before the next ones are needed.
        let rows_ahead =
            if round.node.schedule.scans() > 1 { height } else { tile_height.min(height) };
        for first_row in (0..height).step_by(tile_height) {
            let rows = first_row..height.min(first_row + tile_height);
            for first_column in columns.clone().step_by(TILE_COLUMNS) {
                let columns = first_column..columns.end.min(first_column + TILE_COLUMNS);
                let origin = TileOrigin {
                    band: area.range.band,
                    row: area.rows.start + first_row as u64,
                    column: area.range.columns.start + first_column as u64,
                };
                let shape = TileShape { rows: rows.len(), columns: columns.len() };
                let position =
                    Position { origin, shape, range: area.index, column_in_area: first_column };
                self.tiles.turn_to(first_column);
                let tile = TileOfArea { position, rows: rows.clone(), columns, rows_ahead };
                for (sources, call) in &mut calls {
                    call.run(round, &tile, sources, self.tiles, self.scratch)?;
                }
            }
        }
        Ok(())
    }
}

impl Call<'_, '_> {
    #[inline]
    fn run(
        &mut self,
        round: &Round<'_>,
        tile: &TileOfArea,
        sources: &[Source<'_>],
        bank: &mut Bank,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let TileOfArea { position, rows, columns, rows_ahead } = tile;
        match self {
            Self::Chain(chain) => {
                let Position { origin, shape, .. } = *position;
                let mut results = bank.lend_all(&chain.results);
                let inputs: [_; CHAIN_INPUTS] = tiles_of(sources, bank, rows, columns)?;
                let inputs = &inputs[..sources.len()];
                chain.run(round, origin, shape, inputs, &mut scratch.strips, &mut results);
                bank.put_back_all(results);
            }
            Self::Slot(slot) => {
                let register = if slot.only_computes() { slot.instruction.result } else { None };
                let mut result = bank.lend(register);
                let mut operands: [_; MOST_OPERANDS] = tiles_of(sources, bank, rows, columns)?;
                if let Some(share) = slot.lookahead {
                    operands[0] = operands[0].looking_ahead(*rows_ahead, share);
                }
                let buffer = result.as_mut().map(|lent| &mut lent.buffer);
                slot.call(round, position, &operands[..sources.len()], scratch, buffer)?;
                bank.put_back(result);
            }
        }
        Ok(())
    }
}

/// The values of some sources in some rows and columns of their area, and then empty tiles.
#[inline]
fn tiles_of<'t, const N: usize>(
    sources: &[Source<'t>],
    bank: &'t Bank,
    rows: &Range<usize>,
    columns: &Range<usize>,
) -> Result<[Tile<'t>; N]> {
    let mut tiles = [Tile::of_row::<f64>(&[]); N];
    for (tile, source) in tiles.iter_mut().zip(sources) {
        *tile = source.tile(bank, rows, columns)?;
    }
    Ok(tiles)
}
