//! Finishes the groups of one partition within the room of a thread.
//!
//! Mergeable aggregates fold the records as they are read. The others get them sorted, a group at a time.
//! A partition that does not fit is cut again. One group that does not fit is read several times: by an
//! aggregator that takes rounds, or for a few columns at a time.

use std::{iter::successors, ops::Range, sync::Arc};

use aggplan_aggregators::Description;
use aggplan_planner::{Constraint, Instruction, partitions::Fanout};
use itertools::Itertools;

use super::{
    folder::{Folder, Folding},
    outbox::{Outbox, Register},
    records::{Partition, RecordLayout, Scatter, Sorted},
};
use crate::{
    Result,
    execute::{
        ranges::{ColumnRange, len},
        reductions::{across_rows::Aggregate, strip::Strip},
        round::Round,
        stop::Stop,
    },
    storage::Chunks,
};

/// What an aggregator of one group takes beside its state.
const AGGREGATOR_BYTES: u64 = 1024;
/// For each result of a list: an f64 and an i128 in three places on their way out, and the rounded value.
const LISTED_BYTES: u64 = 80;

pub(super) struct Finisher<'f, 'r> {
    pub round: &'f Round<'f>,
    pub chunks: &'f Chunks,
    pub fanout: Fanout,
    /// The columns of the records.
    pub range: &'f ColumnRange,
    pub layout: RecordLayout,
    /// Those of all the rows.
    pub leaves: u64,
    pub register: Option<&'f Register<'r>>,
}

/// How an aggregate takes records.
struct Way<'w> {
    instruction: &'w Instruction,
    description: Description,
    /// That of another aggregator than its usual one.
    uri: Option<String>,
}

impl Finisher<'_, '_> {
    pub fn finish(&self, set: &[&Instruction], partition: &Partition) -> Result<(), Stop> {
        let (mergeable, others): (Vec<_>, Vec<_>) =
            set.iter().partition(|it| self.is_mergeable(it));
        for kin in [mergeable, others].iter().filter(|kin| !kin.is_empty()) {
            self.finish_kin(kin, partition)?;
        }
        Ok(())
    }

    /// `kin` are all mergeable, or none is.
    fn finish_kin(&self, kin: &[&Instruction], partition: &Partition) -> Result<(), Stop> {
        let is_mergeable = self.is_mergeable(kin[0]);
        let usual = |instruction| Ok(self.ways(instruction, partition.records)?.swap_remove(0));
        let ways: Vec<_> = kin.iter().copied().map(usual).collect::<Result<_>>()?;
        if is_mergeable && self.bytes_to_fold(&ways, partition) <= self.room() {
            return self.fold(&ways, partition, self.range);
        }
        if len(&partition.groups) == 1 {
            return kin.iter().try_for_each(|it| self.finish_one_group(it, partition));
        }
        if !is_mergeable && self.bytes_to_sort(&ways, partition) <= self.room() {
            return self.sort(&ways, partition);
        }
        let mut scatter = Scatter::new(partition.groups.clone(), self.fanout.again(self.room()));
        self.each(partition, |leaf, record| scatter.push(self.chunks, leaf, record))?;
        scatter.flush(self.chunks)?;
        scatter.partitions().iter().try_for_each(|part| self.finish_kin(kin, part))
    }

    fn room(&self) -> u64 {
        self.round.node.configuration.partition_bytes
    }

    fn each(
        &self,
        partition: &Partition,
        visit: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        partition.each(self.round.env.session, self.chunks, self.layout, visit)
    }

    fn description(&self, instruction: &Instruction) -> &Description {
        let types = &self.round.env.structure.types;
        types.description(instruction.node, self.range.band).expect("an aggregate is described")
    }

    fn is_mergeable(&self, instruction: &Instruction) -> bool {
        self.description(instruction).mergeable
    }

    /// The ways in which an aggregate can take a group of so many rows, the usual one first.
    fn ways<'w>(&self, instruction: &'w Instruction, rows: u64) -> Result<Vec<Way<'w>>> {
        let way = |description, uri| Way { instruction, description, uri };
        if self.is_mergeable(instruction) {
            return Ok(vec![way(self.description(instruction).clone(), None)]);
        }
        let env = self.round.env;
        let types = &env.structure.types;
        let described = types.of_one_group(
            env.graph,
            env.registry(),
            instruction.node,
            self.range.band,
            rows,
        )?;
        let in_rounds = described.in_rounds.map(|it| way(it, described.usual.in_rounds.clone()));
        Ok([way(described.usual, None)].into_iter().chain(in_rounds).collect())
    }

    /// What an aggregate holds for so many groups and columns.
    fn bytes(&self, way: &Way<'_>, groups: u64, width: usize) -> u64 {
        let Way { instruction, description, .. } = way;
        let listed = self.round.env.graph.results(instruction.node).unwrap_or(0);
        let own = if description.grouped_bytes.is_some() { 0 } else { AGGREGATOR_BYTES };
        let of_group = own + description.state.fixed + description.state.per_column * width as u64;
        let in_tree = if description.mergeable { self.leaves.max(1).ilog2() + 1 } else { 1 };
        let states = groups.saturating_mul(of_group).saturating_mul(in_tree.into());
        let results = listed * width as u64 * LISTED_BYTES;
        states.saturating_add(description.scratch_bytes + AGGREGATOR_BYTES + results)
    }

    fn bytes_to_fold(&self, ways: &[Way<'_>], partition: &Partition) -> u64 {
        let groups = len(&partition.groups) as u64;
        ways.iter().map(|way| self.bytes(way, groups, self.layout.width)).sum()
    }

    /// One group may have all the records.
    fn bytes_to_sort(&self, ways: &[Way<'_>], partition: &Partition) -> u64 {
        let of_group = ways.iter().map(|way| self.bytes(way, 1, self.layout.width)).max();
        let places = partition.records + len(&partition.groups) as u64 + 1;
        partition.records * self.layout.bytes() as u64
            + places * Sorted::PLACE_BYTES
            + of_group.unwrap_or(0)
    }

    /// Takes the way and the columns at a time with which the records are read least often.
    fn finish_one_group(
        &self,
        instruction: &Instruction,
        partition: &Partition,
    ) -> Result<(), Stop> {
        let all = self.layout.width;
        let ways = self.ways(instruction, partition.records)?;
        let widths = successors(Some(all), |&width| (width > 1).then(|| width.div_ceil(2)));
        let readings = |&(way, width): &(&Way<'_>, usize)| {
            way.description.rounds as usize * all.div_ceil(width)
        };
        let best = ways
            .iter()
            .cartesian_product(widths)
            .filter(|&(way, width)| self.bytes(way, 1, width) <= self.room())
            .min_by_key(readings);
        let Some((way, width)) = best else {
            let least = ways.iter().map(|way| self.bytes(way, 1, 1)).min();
            return Err(Stop::Unsound(Constraint::Partition(least.unwrap_or(0))));
        };
        let way = std::slice::from_ref(way);
        self.range.cut(width as u64).try_for_each(|range| self.fold(way, partition, &range))
    }

    /// A folder for some columns of some groups, of which the largest has at most so many rows.
    fn folder<'s>(
        &'s self,
        ways: &[Way<'s>],
        groups: Range<u64>,
        range: &ColumnRange,
        most_rows: u64,
    ) -> Folder<'s> {
        let folding = |way: &Way<'s>| {
            let mut aggregate = Aggregate::new(self.round, way.instruction);
            aggregate.groups = Some(groups.clone());
            let mut blueprint = aggregate.blueprint(self.round, range);
            if !way.description.mergeable {
                blueprint.expected_rows = Some(most_rows as usize);
            }
            if let Some(uri) = &way.uri {
                Arc::make_mut(&mut blueprint.intrinsic).uri = uri.clone();
            }
            Folding { instruction: way.instruction, aggregate, strip: Strip::new(blueprint.into()) }
        };
        let first = (range.columns.start - self.range.columns.start) as usize;
        let foldings = ways.iter().map(folding).collect();
        Folder::new(self.round, foldings, self.layout, first..first + range.width())
    }

    /// Folds the records as they are read, for some of their columns.
    fn fold(
        &self,
        ways: &[Way<'_>],
        partition: &Partition,
        range: &ColumnRange,
    ) -> Result<(), Stop> {
        let first_group = partition.groups.start;
        let mut folder = self.folder(ways, partition.groups.clone(), range, partition.records);
        loop {
            let mut open_leaf = 0;
            self.each(partition, |leaf, record| {
                if leaf != open_leaf {
                    folder.end_leaves(u64::from(leaf - open_leaf))?;
                    open_leaf = leaf;
                }
                folder.push(record, first_group)
            })?;
            folder.end_leaves(self.leaves.saturating_sub(u64::from(open_leaf) + 1))?;
            if !folder.next_round() {
                break;
            }
        }
        for Folding { instruction, aggregate, mut strip } in folder.foldings {
            let env = self.round.env;
            let closed = strip.accumulator(env.registry()).map(drop).and_then(|()| strip.close());
            closed.map_err(|cause| env.failure(aggregate.id, cause))?;
            let mut outbox =
                Outbox::new(self.round, instruction, range, self.register, first_group);
            outbox.push(&aggregate, &mut strip)?;
            outbox.flush()?;
        }
        Ok(())
    }

    /// Holds all the records, and gives one aggregator those of each group in turn.
    fn sort(&self, ways: &[Way<'_>], partition: &Partition) -> Result<(), Stop> {
        let record_bytes = self.layout.bytes();
        let mut records = Vec::with_capacity(partition.records as usize * record_bytes);
        self.each(partition, |_, record| {
            records.extend_from_slice(record);
            Ok(())
        })?;
        let sorted = Sorted::new(&records, self.layout, partition);
        let most_rows = sorted.groups().map(<[u32]>::len).max().unwrap_or(0) as u64;
        let first = partition.groups.start;
        for way in ways {
            let mut folder =
                self.folder(std::slice::from_ref(way), first..first + 1, self.range, most_rows);
            let mut outbox =
                Outbox::new(self.round, way.instruction, self.range, self.register, first);
            for (group, places) in (first..).zip(sorted.groups()) {
                loop {
                    for &place in places {
                        folder.push(
                            &records[place as usize * record_bytes..][..record_bytes],
                            group,
                        )?;
                    }
                    folder.flush()?;
                    if !folder.next_round() {
                        break;
                    }
                }
                let Folding { aggregate, strip, .. } = &mut folder.foldings[0];
                aggregate.groups = Some(group..group + 1);
                outbox.push(aggregate, strip)?;
                strip.reset();
            }
            outbox.flush()?;
        }
        Ok(())
    }
}
