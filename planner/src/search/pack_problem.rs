//! The work on one pack as a problem of its own, on the same nodes as the job's.

use crate::{
    Cache, Caching, Constraint, Constraints, Domain, Exec, Extent, Location, Machine, NodeId,
    Problem, Regime,
    search::{
        moves::Space,
        placement::{Limits, Method, Offers, Placement, is_slow},
        split::Split,
        state::State,
        topology::Topology,
    },
};

/// Room for any pack of a class.
#[derive(Clone, Copy)]
pub(super) struct PackSize {
    pub band: usize,
    pub columns: u64,
    pub tensors: usize,
}

pub(super) struct PackProblem {
    pub problem: Problem,
    pub regime: Regime,
    /// For the buffers of the first pack on each thread.
    pub seconds_per_new_byte: f64,
    split: Split,
    /// Those of the given values that are on disk.
    spilled: Vec<NodeId>,
    job_columns: u64,
}

impl PackProblem {
    /// `space` is that of the move which sweeps by tensors, and `room` what is left of its budget.
    pub fn new(space: &Space<'_>, size: PackSize, regime: Regime, room: u64) -> Self {
        let job = space.problem;
        let split = space.topology.split().expect("the job is split").clone();
        let mut spilled = split.given.clone();
        spilled.retain(|&id| space.placement.is_spilled(id));
        let mut problem = Problem {
            graph: job.graph.with_tensors(size.tensors as u64),
            statistics: crate::Statistics {
                computed: extent(job, size),
                inputs: job.statistics.inputs.clone(),
                outputs: job.statistics.outputs.clone(),
                carried: job.statistics.carried.clone(),
                ..Default::default()
            },
            catalog: job.catalog.clone(),
            machine: machine(space, size, regime),
            budget: room / regime.at_once as u64,
            threads: if regime.at_once > 1 { 1 } else { job.threads },
            cluster: None,
            constraints: constraints(space.placement.constraints, regime),
        };
        narrow_to_band(&mut problem, size);
        Self {
            problem,
            regime,
            seconds_per_new_byte: job.machine.allocation_bandwidth.recip(),
            split,
            spilled,
            job_columns: job.statistics.computed.columns(),
        }
    }

    /// Calls `work` with the space of a pack and the state in which it starts.
    pub fn with_space<T>(&self, work: impl FnOnce(&Space<'_>, State) -> T) -> T {
        let problem = &self.problem;
        let topology = Topology::within(problem, &self.split, &self.spilled, self.job_columns);
        let held = if self.regime.is_held { held_inputs(&topology) } else { Vec::new() };
        let offers = Offers::permanent(&topology, &problem.constraints, held);
        let limits = Limits { budget: problem.budget, constraints: &problem.constraints };
        let method = Method { reads: offers.all(), ..Method::default() };
        let space =
            Space::of_program(Placement { method, ..Placement::new(&topology, &offers, limits) });
        work(&space, State::at_head(&space, space.head()))
    }

    /// The most memory that a pack takes while its inputs are read.
    pub fn filling_bytes(&self) -> u64 {
        self.with_space(|space, _| {
            let offers = space.placement.offers;
            let buffers: f64 = offers.all().iter().map(|it| offers[it].filling_bytes).sum();
            1024 * (offers.held_kib(offers.all()) + (buffers / 1024.0).ceil() as u64)
        })
    }

    /// The copies of a pack's inputs.
    pub fn held(&self) -> Vec<Cache> {
        self.with_space(|space, _| space.placement.caches().cloned().collect())
    }
}

/// The machine as one pack of many meets it.
fn machine(space: &Space<'_>, size: PackSize, regime: Regime) -> Machine {
    // What is read again is still in the system's cache.
    let file_bytes = input_bytes(space, size.band, size.columns);
    let mut machine = space.problem.machine.with_files(file_bytes as u64);
    // Its buffers are those that the pack before it has freed, and need no new pages.
    machine.allocation_bandwidth = machine.allocation_bandwidth.max(machine.memory_bandwidth);
    if regime.is_held {
        // What it holds has just been written, so the processor's caches have as much as fits.
        let held = held_bytes(space, size.band, size.columns);
        let of_held = machine.seconds_per_byte(held, regime.at_once).recip();
        machine.memory_bandwidth = machine.memory_bandwidth.max(of_held);
    }
    machine
}

/// The longest tensor that a pack can have, and then as many as it can have.
fn extent(job: &Problem, size: PackSize) -> Extent {
    let mut tensors = vec![1; size.tensors];
    tensors[0] = size.columns;
    Extent { rows: job.statistics.computed.rows, bands: vec![tensors.iter().sum()], tensors }
}

fn narrow_to_band(problem: &mut Problem, size: PackSize) {
    let Problem { graph, statistics, catalog, .. } = problem;
    let has_bands =
        |id: NodeId| graph[id].kind.has_columns() && graph[id].domain == Domain::Computed;
    for (_, input) in statistics.inputs.iter_mut().filter(|(id, _)| has_bands(**id)) {
        input.value_bytes = vec![input.value_bytes[size.band]];
        input.breaks = input.breaks.min(size.tensors as u64 - 1);
    }
    for (_, infos) in catalog.aggregates.iter_mut().filter(|(id, _)| has_bands(**id)) {
        *infos = vec![infos[size.band].clone()];
    }
    // The outputs are priced once for the whole sweep, since the threads do not share that time.
    for output in statistics.outputs.values_mut() {
        output.bytes = 0;
    }
}

/// A pack that has a thread to itself runs its passes on that thread.
fn constraints(of_job: &Constraints, regime: Regime) -> Constraints {
    let mut own = of_job.clone();
    if regime.at_once > 1 {
        own.set(Constraint::Exec(Exec::Serial));
    }
    own
}

/// The inputs with columns that the work on a pack takes.
fn inputs<'t>(topology: &'t Topology<'_>) -> impl Iterator<Item = NodeId> + 't {
    let all = topology.problem.statistics.inputs.keys().copied();
    all.filter(|&id| topology.graph[id].kind.has_columns() && topology.is_read_by_tensors(id))
}

fn held_inputs(topology: &Topology<'_>) -> Vec<Caching> {
    inputs(topology)
        .filter(|&id| topology.input(id).is_some_and(is_slow))
        .map(Caching::whole)
        .collect()
}

fn bytes_of_column(topology: &Topology<'_>, id: NodeId, band: usize) -> f64 {
    let value_bytes = topology.bands(id).nth(band).map_or(0, |band| band.value_bytes);
    topology.rows(id) as f64 * value_bytes as f64
}

/// The bytes of so many columns of a band, in the inputs that are in files.
pub(super) fn input_bytes(space: &Space<'_>, band: usize, columns: u64) -> f64 {
    let topology = space.topology;
    let is_in_files =
        |&id: &NodeId| topology.input(id).is_some_and(|it| it.location == Location::Disk);
    let of_column =
        inputs(topology).filter(is_in_files).map(|id| bytes_of_column(topology, id, band));
    of_column.sum::<f64>() * columns as f64
}

/// The same in the inputs that a pack would hold.
pub(super) fn held_bytes(space: &Space<'_>, band: usize, columns: u64) -> f64 {
    let topology = space.topology;
    let of_column =
        held_inputs(topology).into_iter().map(|it| bytes_of_column(topology, it.node, band));
    of_column.sum::<f64>() * columns as f64
}
