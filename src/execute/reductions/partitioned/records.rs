//! Rows as records in partitions, and as tiles again.
//!
//! A record is the number of its group, its values, its weight if it has one, and the stack's values if
//! only those tell which are missing. Before the first record of a leaf stands the number of that leaf.

use std::ops::Range;

use aggplan_aggregators::{AnyTile, Buffer, GroupedRows, Tile};
use aggplan_planner::partitions::{Fanout, GATHERED_VALUES};

use crate::{
    DType, Result,
    coordinator::Session,
    execute::ranges::{cut, len},
    storage::{Chain, ChainWriter, Chunks},
};

/// The bit that tells the number of a leaf from that of a group.
const LEAF_MARK: u32 = 1 << 31;
const LABEL_BYTES: usize = size_of::<u32>();
/// The records between two heartbeats.
const RECORDS_AT_ONCE: u64 = 1 << 14;

#[derive(Clone, Copy)]
pub(super) struct RecordLayout {
    pub dtype: DType,
    pub width: usize,
    pub weight: Option<DType>,
    pub presence: Presence,
}

/// What tells which values of a record are missing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Presence {
    /// None is.
    All,
    InValues,
    Apart,
}

impl RecordLayout {
    fn value_bytes(self) -> usize {
        self.width * self.dtype.size()
    }

    fn weight_bytes(self) -> usize {
        self.weight.map_or(0, DType::size)
    }

    fn presence_bytes(self) -> usize {
        if self.presence == Presence::Apart { self.width * size_of::<f64>() } else { 0 }
    }

    /// Those of a record, with the number of its group.
    pub fn bytes(self) -> usize {
        LABEL_BYTES + self.value_bytes() + self.weight_bytes() + self.presence_bytes()
    }
}

#[inline]
fn group_of(record: &[u8]) -> u32 {
    bytemuck::pod_read_unaligned(&record[..LABEL_BYTES])
}

/// The tiles whose rows become records.
pub(super) struct Fields<'t> {
    values: Tile<'t>,
    weights: Option<Tile<'t>>,
    presence: Option<Tile<'t>>,
}

impl<'t> Fields<'t> {
    /// Those among the operands of an aggregate, and the column of their groups.
    pub fn of(layout: &RecordLayout, operands: &[Tile<'t>]) -> (Self, Tile<'t>) {
        let mut operands = operands.iter().copied();
        let mut next = || operands.next().expect("the layout is that of the operands");
        let values = next();
        let weights = layout.weight.map(|_| next());
        let labels = next();
        let presence = (layout.presence == Presence::Apart).then(next);
        assert!(values.dtype() == layout.dtype && values.columns() == layout.width);
        assert!(weights.map(|weights| weights.dtype()) == layout.weight);
        (Self { values, weights, presence }, labels)
    }

    #[inline]
    pub fn write(&self, row: usize, writer: &mut ChainWriter, chunks: &Chunks) -> Result<()> {
        writer.write(chunks, self.values.row_bytes(row))?;
        for tile in [&self.weights, &self.presence].into_iter().flatten() {
            writer.write(chunks, tile.row_bytes(row))?;
        }
        Ok(())
    }
}

/// The records of a range of groups.
pub(super) struct Partition {
    pub groups: Range<u64>,
    pub records: u64,
    chain: Chain,
}

impl Partition {
    /// Visits each record in order, with the number of its leaf.
    pub fn each(
        &self,
        session: &Session<'_>,
        chunks: &Chunks,
        layout: RecordLayout,
        mut visit: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut reader = chunks.reader(self.chain);
        let mut record = vec![0; layout.bytes()];
        let mut leaf = 0;
        for records in cut(0..self.records, RECORDS_AT_ONCE) {
            session.go_on()?;
            for _ in records {
                reader.read(&mut record[..LABEL_BYTES])?;
                if group_of(&record) & LEAF_MARK != 0 {
                    leaf = group_of(&record) & !LEAF_MARK;
                    reader.read(&mut record[..LABEL_BYTES])?;
                }
                reader.read(&mut record[LABEL_BYTES..])?;
                visit(leaf, &record)?;
            }
        }
        Ok(())
    }
}

/// Partitions while they are written.
pub(super) struct Scatter {
    first_group: u32,
    /// The logarithm of the groups of a partition.
    shift: u32,
    partitions: Vec<Partition>,
    writers: Vec<Writer>,
}

#[derive(Default)]
struct Writer {
    chain: ChainWriter,
    /// That of its last record.
    leaf: u32,
}

impl Scatter {
    pub fn new(groups: Range<u64>, fanout: Fanout) -> Self {
        let span = fanout.span(groups.end - groups.start);
        let partition = |groups| Partition { groups, records: 0, chain: Chain::default() };
        let partitions: Vec<_> = cut(groups.clone(), span).map(partition).collect();
        Self {
            first_group: groups.start as u32,
            shift: span.ilog2(),
            writers: partitions.iter().map(|_| Writer::default()).collect(),
            partitions,
        }
    }

    /// Writes the number of a record's group, and returns the writer of its fields.
    #[inline]
    pub fn begin_record(
        &mut self,
        chunks: &Chunks,
        group: u32,
        leaf: u32,
    ) -> Result<&mut ChainWriter> {
        let at = ((group - self.first_group) >> self.shift) as usize;
        self.partitions[at].records += 1;
        let writer = &mut self.writers[at];
        if writer.leaf != leaf {
            writer.leaf = leaf;
            writer.chain.write(chunks, &(leaf | LEAF_MARK).to_ne_bytes())?;
        }
        writer.chain.write(chunks, &group.to_ne_bytes())?;
        Ok(&mut writer.chain)
    }

    /// Adds a record of another partition.
    pub fn push(&mut self, chunks: &Chunks, leaf: u32, record: &[u8]) -> Result<()> {
        self.begin_record(chunks, group_of(record), leaf)?.write(chunks, &record[LABEL_BYTES..])
    }

    /// Ends the writing.
    pub fn flush(&mut self, chunks: &Chunks) -> Result<()> {
        let writers = std::mem::take(&mut self.writers);
        for (partition, writer) in self.partitions.iter_mut().zip(writers) {
            partition.chain = writer.chain.finish(chunks)?;
        }
        Ok(())
    }

    /// They can be read once it is [flushed](Self::flush).
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }
}

/// The places of a partition's records, by their group and then in order.
pub(super) struct Sorted {
    places: Vec<u32>,
    /// Where the places of each group start, and where the last end.
    starts: Vec<u32>,
}

impl Sorted {
    /// What it holds for each record, and for each group.
    pub const PLACE_BYTES: u64 = size_of::<u32>() as u64;

    pub fn new(records: &[u8], layout: RecordLayout, partition: &Partition) -> Self {
        let group = |record| (u64::from(group_of(record)) - partition.groups.start) as usize;
        let groups = records.chunks_exact(layout.bytes()).map(group);
        let mut starts = vec![0; len(&partition.groups) + 1];
        for group in groups.clone() {
            starts[group] += 1;
        }
        // Each is first the end of its group, and moves to the start as the places are filled in backwards.
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut places = vec![0; partition.records as usize];
        for (place, group) in groups.enumerate().rev() {
            starts[group] -= 1;
            places[starts[group] as usize] = place as u32;
        }
        Self { places, starts }
    }

    pub fn groups(&self) -> impl Iterator<Item = &[u32]> {
        self.starts.windows(2).map(|ends| &self.places[ends[0] as usize..ends[1] as usize])
    }
}

/// A few records as tiles.
pub(super) struct Gathered {
    layout: RecordLayout,
    most_rows: usize,
    /// Counted from the first group of their accumulator.
    groups: Vec<u32>,
    values: Buffer,
    weights: Buffer,
    presence: Buffer,
}

impl Gathered {
    pub fn new(layout: RecordLayout) -> Self {
        let most_rows = (GATHERED_VALUES / layout.width).max(1);
        Self {
            layout,
            most_rows,
            groups: Vec::with_capacity(most_rows),
            values: Buffer::zeroed(most_rows * layout.value_bytes()),
            weights: Buffer::zeroed(most_rows * layout.weight_bytes()),
            presence: Buffer::zeroed(most_rows * layout.presence_bytes()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.groups.len() == self.most_rows
    }

    pub fn clear(&mut self) {
        self.groups.clear();
    }

    #[inline]
    pub fn push(&mut self, record: &[u8], first_group: u64) {
        let row = self.groups.len();
        let copy = |field: &[u8], into: &mut Buffer| {
            if !field.is_empty() {
                into[row * field.len()..][..field.len()].copy_from_slice(field);
            }
        };
        let (values, rest) = record[LABEL_BYTES..].split_at(self.layout.value_bytes());
        let (weight, presence) = rest.split_at(self.layout.weight_bytes());
        copy(values, &mut self.values);
        copy(weight, &mut self.weights);
        copy(presence, &mut self.presence);
        self.groups.push(group_of(record) - first_group as u32);
    }

    /// Some of the columns of all its rows.
    pub fn rows(&self, columns: Range<usize>) -> Result<GroupedRows<'_>> {
        let RecordLayout { dtype, width, weight, presence } = self.layout;
        let count = self.groups.len();
        let tile = |dtype, bytes| {
            Tile::strided(dtype, bytes, count, width, width)
                .map(|it| it.part(0..count, columns.clone()))
        };
        let values = tile(dtype, &self.values)?;
        let mut rows = GroupedRows::new(AnyTile::Dense(values));
        rows.groups = Some(&self.groups);
        rows.weights =
            weight.map(|it| Tile::strided(it, &self.weights, count, 1, 1)).transpose()?;
        rows.presence = match presence {
            Presence::All => None,
            Presence::InValues => Some(values),
            Presence::Apart => Some(tile(DType::F64, &self.presence)?),
        };
        Ok(rows)
    }
}
