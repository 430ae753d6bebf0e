//! Fetches a block of sparse rows: from the cache, from a stack that is stored so, or by converting dense rows.

use std::{collections::BTreeMap, ops::Range};

use aggplan_aggregators::{Buffer, SparseTile, Tile, internal::SparseRows};
use aggplan_planner::{
    Format, Kind, NodeId, Order,
    geometry::{SPARSE_ROW_BYTES, SPARSE_VALUE_BYTES, fill_block},
};

use super::registers::Registers;
use crate::{
    Result,
    execute::{cache::sparse_rows, round::Round, stop::Stop},
    tensors::Reader,
};

const _: () = assert!(
    SPARSE_VALUE_BYTES == SparseRows::VALUE_BYTES && SPARSE_ROW_BYTES == SparseRows::ROW_BYTES
);

#[derive(Default)]
pub(super) struct SparseBlock<'r> {
    pub rows: FetchedRows<'r>,
    /// The `per_column` operands, which are the same for every block.
    pub dense_rows: BTreeMap<NodeId, DenseRow>,
    /// An operand's value for each stored place, or a row that is being converted.
    pub expanded: Buffer,
}

#[derive(Default)]
pub(super) struct FetchedRows<'r> {
    /// If they lie in memory.
    borrowed: Option<SparseTile<'r>>,
    copied: Option<SparseRows>,
}

pub(super) struct DenseRow {
    pub values: Vec<f64>,
    /// The sum of their squares.
    pub square: f64,
}

impl FetchedRows<'_> {
    pub fn tile(&self) -> SparseTile<'_> {
        let copied = self.copied.as_ref().map(SparseRows::tile);
        self.borrowed.or(copied).expect("a block is fetched before it is used")
    }

    /// Empty rows to copy into, which have this much room if they are the first.
    fn emptied(&mut self, columns: u64, rows: u64, values: u64) -> Result<&mut SparseRows> {
        let copied = match &mut self.copied {
            Some(copied) => copied,
            none => none.insert(sparse_rows(columns, rows, values)?),
        };
        copied.clear();
        Ok(copied)
    }
}

impl<'r> SparseBlock<'r> {
    /// Fetches the first of these rows, as many as fit but at least one, and returns which they are.
    pub fn fetch(
        &mut self,
        round: &'r Round<'r>,
        rows: Range<u64>,
        registers: &mut Registers<'r>,
    ) -> Result<Range<u64>, Stop> {
        let Round { run, env, node, .. } = *round;
        let configuration = &node.configuration;
        let read = node.schedule.reads.iter().position(|&id| round[id].kind == Kind::Stack);
        let read = read.expect("a pass reads a stack");
        let id = node.schedule.reads[read];
        let reader = run.values.reader(env, id);
        let in_memory =
            cached(round, rows.clone()).or_else(|| stored_in_memory(reader, rows.clone()));
        self.rows.borrowed =
            in_memory.map(|all| all.part(0..all.rows_within(configuration.block_values as usize)));
        if self.rows.borrowed.is_none() {
            if let Some(stored) = reader.view.sparse() {
                let copy = self.rows.emptied(
                    stored.width,
                    configuration.block_rows,
                    configuration.block_values,
                )?;
                reader.fetch_sparse(rows.clone(), copy)?;
            } else {
                let (height, width) = fill_block(
                    configuration.block_rows,
                    configuration.block_columns,
                    Order::AdjacentRows,
                    Format::Sparse,
                );
                let dense = registers.fetch_with(
                    reader,
                    read,
                    rows.start..rows.end.min(rows.start + height),
                )?;
                let copy = self.rows.emptied(width, height, height * width)?;
                copy.push_dense(env.level(), &dense, &mut self.expanded);
            }
        }
        let tile = self.rows.tile();
        if run.values.unverified.contains(&id)
            && !Tile::of_row(tile.values()).is_finite(env.level())
        {
            return Err(Stop::Suspect(None));
        }
        Ok(rows.start..rows.start + tile.rows() as u64)
    }
}

/// The first of some rows, as far as the cache has them.
fn cached<'r>(round: &'r Round<'r>, rows: Range<u64>) -> Option<SparseTile<'r>> {
    round.node.cached.iter().find(|caching| caching.format == Format::Sparse)?;
    let cache = round.run.values.sparse.as_ref()?;
    let rows = rows.start as usize..cache.rows().min(rows.end as usize);
    (!rows.is_empty()).then(|| cache.tile().part(rows))
}

/// The first of some rows, as far as they lie side by side in a stack that is stored sparse in memory.
fn stored_in_memory(reader: Reader<'_>, rows: Range<u64>) -> Option<SparseTile<'_>> {
    reader.view.sparse()?.borrow(reader.selection.stretches(rows).next()?)
}
