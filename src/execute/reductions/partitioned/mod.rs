//! Aggregates by groups whose rows go to partitions on disk, which are finished one at a time on each thread.
//!
//! A partition has a range of the groups, and its records keep their order and their leaves. So each group
//! gets the bits that it would have got without partitions.

mod finisher;
mod folder;
mod outbox;
mod records;

use std::sync::{Mutex, atomic::Ordering::Relaxed};

use aggplan_aggregators::Tile;
use aggplan_planner::{
    Instruction, Kind, NodeId, Op,
    geometry::{TILE_COLUMNS, TILE_VALUES, leaf_rows},
    partitions::Fanout,
};
use finisher::Finisher;
use records::{Fields, Presence, RecordLayout, Scatter};

use super::contract::{Position, Reduction};
use crate::{
    Result,
    execute::{
        delivery::Delivery,
        kernels::Scratch,
        ranges::{ColumnRange, Section, cut},
        round::Round,
        stop::Stop,
    },
    storage::Chunks,
};

/// Of the aggregates that share their records, the first writes those and finishes all. The others do nothing.
pub(super) struct Partitioned(Option<Box<Spill>>);

/// The records of one set of aggregates.
struct Spill {
    /// The first of the set, and its place among the sets of the schedule.
    id: NodeId,
    set: usize,
    fanout: Fanout,
    chunks: Chunks,
    strips: Vec<StripRecords>,
    groups: u64,
    leaf_rows: u64,
    rows: u64,
    /// Whether it has all its rows, while another aggregate needs them again.
    is_complete: bool,
}

struct StripRecords {
    range: ColumnRange,
    layout: RecordLayout,
    scatter: Scatter,
}

/// The strips of an aggregate's columns. The values of one without columns are one column.
fn strips_of(round: &Round<'_>, id: NodeId) -> Vec<ColumnRange> {
    if !round[id].kind.has_columns() {
        return vec![ColumnRange::of_breadth(1)];
    }
    round.whole.columns.iter().flat_map(|band| band.cut(TILE_COLUMNS as u64)).collect()
}

fn layout_of(round: &Round<'_>, instruction: &Instruction, strip: &ColumnRange) -> RecordLayout {
    let env = round.env;
    let dtype = |operand: usize| env.dtype(instruction.operands[operand].node, strip.band);
    let values = instruction.operands[0].node;
    let presence = match env.structure.types.masked.contains(&instruction.node) {
        false => Presence::All,
        true if round[values].kind == Kind::Stack && env.is_fed(values) => Presence::InValues,
        true => Presence::Apart,
    };
    let is_weighted =
        matches!(round[instruction.node].op, Op::AcrossRows { is_weighted: true, .. });
    RecordLayout {
        dtype: dtype(0),
        width: strip.width(),
        weight: is_weighted.then(|| dtype(1)),
        presence,
    }
}

impl Partitioned {
    pub fn new(round: &Round<'_>, instruction: &Instruction) -> Self {
        let env = round.env;
        let id = instruction.node;
        let sets = round.node.schedule.partitioned_sets(env.graph);
        let Some(set) = sets.iter().position(|set| set[0].node == id) else { return Self(None) };
        let all_strips: usize = sets.iter().map(|set| strips_of(round, set[0].node).len()).sum();
        let room = round.node.configuration.partition_bytes;
        let fanout = Fanout::within(room / all_strips.max(1) as u64);
        let node = &round[id];
        let groups = env.graph.groups(id).expect("only groups are partitioned");
        let strip = |range: ColumnRange| StripRecords {
            layout: layout_of(round, instruction, &range),
            scatter: Scatter::new(0..groups, fanout),
            range,
        };
        let columns =
            if node.kind.has_columns() { env.statistics.extent(node.domain).columns() } else { 1 };
        Self(Some(Box::new(Spill {
            id,
            set,
            fanout,
            chunks: Chunks::new(fanout.chunk_bytes as usize, &env.session.runtime.0.temp_dir),
            strips: strips_of(round, id).into_iter().map(strip).collect(),
            groups,
            leaf_rows: leaf_rows(columns, Some(groups)),
            rows: 0,
            is_complete: false,
        })))
    }
}

impl Spill {
    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let origin = position.origin.within(round[self.id].kind);
        let is_earlier = |strip: &StripRecords| {
            (strip.range.band, strip.range.columns.end) <= (origin.band, origin.column)
        };
        let at = self.strips.partition_point(is_earlier);
        let StripRecords { layout, scatter, .. } = &mut self.strips[at];
        let (fields, labels) = Fields::of(layout, operands);
        for rows in cut(0..labels.rows() as u64, TILE_VALUES as u64) {
            let rows = rows.start as usize..rows.end as usize;
            let some = labels.part(rows.clone(), 0..1);
            let groups = scratch.labels.read(&some, 0, self.groups);
            let groups = groups.map_err(|cause| round.env.failure(self.id, cause))?;
            for (row, &group) in rows.zip(groups) {
                let leaf = (origin.row + row as u64) >> self.leaf_rows.ilog2();
                let writer = scatter.begin_record(&self.chunks, group, leaf as u32)?;
                fields.write(row, writer, &self.chunks)?;
            }
        }
        self.rows = self.rows.max(origin.row + labels.rows() as u64);
        Ok(())
    }

    fn finish(self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        let round = delivery.round;
        let chunks = &self.chunks;
        let mut tasks = Vec::new();
        for strip in &self.strips {
            tasks.extend(strip.scatter.partitions().iter().map(|partition| (strip, partition)));
        }
        let set = &round.node.schedule.partitioned_sets(round.env.graph)[self.set];
        let register = delivery.register.take().map(Mutex::new);
        let threads = round.node.configuration.threads;
        round.env.session.try_each(threads, tasks.len(), |task| {
            let (StripRecords { range, layout, .. }, partition) = tasks[task];
            let finisher = Finisher {
                round,
                chunks,
                fanout: self.fanout,
                range,
                layout: *layout,
                leaves: self.rows.div_ceil(self.leaf_rows),
                register: register.as_ref(),
            };
            finisher.finish(set, partition)
        })?;
        round.run.values.other_bytes_read.fetch_add(chunks.bytes_read(), Relaxed);
        Ok(())
    }
}

impl Reduction for Partitioned {
    /// Its one task is the whole sweep.
    fn begin(&mut self, _: &Round<'_>, _: &Section) {}

    fn feed(
        &mut self,
        round: &Round<'_>,
        position: &Position,
        operands: &[Tile<'_>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        match &mut self.0 {
            Some(spill) if !spill.is_complete => spill.feed(round, position, operands, scratch),
            _ => Ok(()),
        }
    }

    fn next_round(&mut self) -> bool {
        if let Some(spill) = &mut self.0 {
            spill.is_complete = true;
        }
        false
    }

    /// Frees its chunks, so that the threads have that room for the partitions of any set.
    fn partial(&mut self, _: &Round<'_>) -> Result<Box<dyn Reduction>> {
        if let Some(spill) = &mut self.0 {
            for strip in &mut spill.strips {
                strip.scatter.flush(&spill.chunks)?;
            }
        }
        Ok(Box::new(Self(self.0.take())))
    }

    fn finish(&mut self, delivery: &mut Delivery<'_>) -> Result<(), Stop> {
        self.0.take().map_or(Ok(()), |spill| spill.finish(delivery))
    }
}
