//! Takes the candidate configurations of one logical pass through the checks, and prices the valid ones.

mod candidates;
pub(super) mod tally;

use std::cmp::Reverse;

use candidates::USUAL_BLOCK_VALUES;
use itertools::Itertools;
use ordered_float::OrderedFloat;
use tally::Tally;

use super::{
    checks::Candidate,
    model::{PassProfile, floor::Floor, footprint::Footprint, seconds},
    moves::{LogicalPass, Space},
    physical::Priced,
    placement::Prefix,
};
use crate::{Cache, Configuration, Cost, Format, Kind, Order, Problem};

/// Narrows the candidates of a pass.
pub(super) type Selection<'s> = &'s dyn Fn(Vec<Configuration>) -> Vec<Configuration>;

/// The cheapest valid configuration.
pub(super) fn best(space: &Space<'_>, pass: &LogicalPass, tally: &mut Tally) -> Option<Priced> {
    let valid = match space.placement.constraints.block() {
        Some(_) => valid(space, pass, tally),
        None => {
            let floor = Floor::of_pass(space, pass, false);
            Examiner::new(space, pass, tally, Some(floor)).examine(&|all| all)
        }
    };
    valid.into_iter().min_by_key(Priced::rank)
}

/// The configurations that the checks and the constraints leave.
pub(super) fn valid(space: &Space<'_>, pass: &LogicalPass, tally: &mut Tally) -> Vec<Priced> {
    let valid = valid_among(space, pass, tally, &|all| all);
    match space.placement.constraints.block() {
        Some(wanted) if pass.schedule.scans_stack() => {
            valid.into_iter().min_set_by_key(|it| distance(it.configuration.block_values, wanted))
        }
        _ => valid,
    }
}

/// Those that pass the checks, of the configurations that `select` leaves.
pub(super) fn valid_among(
    space: &Space<'_>,
    pass: &LogicalPass,
    tally: &mut Tally,
    select: Selection<'_>,
) -> Vec<Priced> {
    Examiner::new(space, pass, tally, None).examine(select)
}

/// How far apart two sizes are.
pub(super) fn distance(size: u64, other: u64) -> OrderedFloat<f64> {
    (size as f64 / other as f64).log2().abs().into()
}

struct Examiner<'e> {
    space: &'e Space<'e>,
    pass: &'e LogicalPass,
    tally: &'e mut Tally,
    /// With one, a dense configuration that cannot beat an earlier one is left out.
    floor: Option<Floor>,
    stacks: Vec<StoredStack>,
    valid: Vec<Priced>,
    /// The seconds of the best valid one so far, and of the best that only the budget rules out.
    least: f64,
    least_too_large: f64,
}

/// How a stack that the pass reads lies.
struct StoredStack {
    is_by_columns: bool,
    block: u64,
}

/// A pass as it is without a cached prefix, and as it would be if that prefix were everything.
struct Profiles {
    uncached: PassProfile,
    cached: Option<PassProfile>,
}

impl<'e> Examiner<'e> {
    fn new(
        space: &'e Space<'e>,
        pass: &'e LogicalPass,
        tally: &'e mut Tally,
        floor: Option<Floor>,
    ) -> Self {
        let stacks = pass.schedule.reads.iter().filter(|&&id| space.graph[id].kind == Kind::Stack);
        let stacks = stacks.map(|&id| {
            let storage = space.placement.storage(id, Prefix::AsNothing);
            let block = space.placement.stored(id, storage).properties.block;
            StoredStack { is_by_columns: storage.order == Order::Columns, block }
        });
        Self {
            space,
            pass,
            tally,
            floor,
            stacks: stacks.collect(),
            valid: Vec::new(),
            least: f64::INFINITY,
            least_too_large: f64::INFINITY,
        }
    }

    fn examine(mut self, select: Selection<'_>) -> Vec<Priced> {
        let Self { space, pass, .. } = self;
        let is_pass = pass.schedule.scans_stack();
        let has_prefix = is_pass && space.placement.prefix_share() > 0.0;
        for variant in candidates::variants(space, pass) {
            let uncached = PassProfile::of(space, pass, Prefix::AsNothing, variant);
            if self.is_hopeless(&uncached) {
                continue;
            }
            let cached =
                has_prefix.then(|| PassProfile::of(space, pass, Prefix::AsEverything, variant));
            self.examine_all(&Profiles { uncached, cached }, select);
        }
        if let Some(cluster) = space.placement.cluster()
            && is_pass
            && !candidates::must_partition(space, pass)
            && (self.floor.is_none() || cluster.job_seconds <= self.least)
        {
            let uncached = PassProfile::on_cluster(space, pass, cluster);
            self.examine_all(&Profiles { uncached, cached: None }, select);
        }
        // The nearest block to a wanted one may be among those that were too large, however slow.
        let wants_block = space.placement.constraints.block().is_some();
        self.tally.is_pinched |=
            self.least_too_large < self.least || wants_block && self.least_too_large.is_finite();
        self.valid
    }

    /// Whether its partitions alone take longer than a whole configuration that is valid.
    fn is_hopeless(&self, profile: &PassProfile) -> bool {
        let Problem { machine, threads, .. } = self.space.problem;
        let partitioned = profile.partitioned.as_ref().filter(|_| self.floor.is_some());
        partitioned.is_some_and(|it| it.seconds(machine, *threads) > self.least)
    }

    fn examine_all(&mut self, profiles: &Profiles, select: Selection<'_>) {
        let mut all = select(candidates::configurations(self.space, &profiles.uncached));
        // The likely winners come first, so that the floor rules out the most.
        all.sort_by_key(|it| {
            let from_usual = it.block_values.ilog2().abs_diff(USUAL_BLOCK_VALUES.ilog2());
            (Reverse(it.format), Reverse(it.threads), from_usual)
        });
        for configuration in all {
            self.examine_one(profiles, configuration);
        }
    }

    fn examine_one(&mut self, profiles: &Profiles, configuration: Configuration) {
        let Self { space, pass, .. } = *self;
        let profile = &profiles.uncached;
        let is_pass = profile.kernels.scans > 0;
        if is_pass {
            self.tally.enumerated += 1;
        }
        if let Some(floor) = &self.floor
            && configuration.format == Format::Dense
            && floor.seconds(&space.problem.machine, profile, &configuration) > self.least
        {
            return;
        }
        let footprint = Footprint::of(profile, &configuration);
        let candidate = Candidate { space, profile, configuration, footprint };
        let Some(objection) = candidate.objection() else {
            let cost = profiles.price(space, &configuration, &footprint);
            self.least = self.least.min(cost.seconds);
            let mismatch = self.mismatch(profile, &configuration);
            self.valid.push(Priced { configuration, cost, mismatch });
            return;
        };
        let seconds = match objection.check.is_about_budget {
            true => profiles.price(space, &configuration, &footprint).seconds,
            false => f64::INFINITY,
        };
        self.least_too_large = self.least_too_large.min(seconds);
        if is_pass {
            self.tally.reject(objection, pass, &candidate, seconds);
        }
    }

    /// The preferred pass sweeps along the order in which its stack is stored, in blocks of the size
    /// that the stack has.
    fn mismatch(&self, profile: &PassProfile, configuration: &Configuration) -> u32 {
        let of_stack = |stack: &StoredStack| {
            let of_order = if stack.is_by_columns == profile.region.by_rows { 64 } else { 0 };
            of_order + stack.block.ilog2().abs_diff(configuration.block_values.ilog2())
        };
        self.stacks.iter().map(of_stack).sum()
    }
}

impl Profiles {
    /// With a prefix in a cache, a pass costs its share of what it would with everything there.
    fn price(
        &self,
        space: &Space<'_>,
        configuration: &Configuration,
        footprint: &Footprint,
    ) -> Cost {
        let machine = &space.problem.machine;
        let uncached = seconds::price(machine, &self.uncached, configuration, footprint);
        let Some(profile) = &self.cached else { return uncached };
        let cached =
            seconds::price(machine, profile, configuration, &Footprint::of(profile, configuration));
        let share = space.placement.prefix_share();
        let mix = |uncached: f64, cached: f64| (1.0 - share) * uncached + share * cached;
        let seconds = mix(uncached.seconds, cached.seconds);
        if space.placement.caches().any(|cache| has_no_whole_block(space, cache, configuration)) {
            return Cost { seconds: seconds.max(uncached.seconds), ..uncached };
        }
        let bytes_read = mix(uncached.bytes_read as f64, cached.bytes_read as f64) as u64;
        Cost { seconds, bytes_read, ..uncached }
    }
}

/// A block that reaches past a cached prefix is read from the input.
fn has_no_whole_block(space: &Space<'_>, cache: &Cache, configuration: &Configuration) -> bool {
    let id = cache.caching.node;
    if space.graph[id].kind != Kind::Stack || configuration.format != Format::Dense {
        return false;
    }
    let mut bands = space.topology.bands(id).zip(&cache.bands);
    cache.rows < space.topology.rows(id).min(configuration.block_rows)
        || bands.any(|(band, &cached)| cached < band.width.min(configuration.block_columns))
}
