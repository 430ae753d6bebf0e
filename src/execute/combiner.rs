//! The master of a round. It cuts the sweep into tasks, combines their states, and delivers the
//! aggregates that only the end of the sweep finishes.

use aggplan_aggregators::{Buffer, internal::Tree};
use aggplan_planner::{Axis, Domain, Instruction, Kind, NodeId};

use super::{
    delivery::Delivery,
    kernels::Scratch,
    ranges::{Section, Task, cut},
    reductions::{self, Reduction},
    round::Round,
    run::Environment,
    stop::Stop,
};
use crate::{
    Result, Tensor,
    coordinator::{Master, Verdict},
};

/// An aggregate of a round that is a scalar.
pub(super) struct Scalar {
    pub id: NodeId,
    pub value: Tensor,
}

/// One for each aggregate across the sweep, in the schedule's order.
pub(super) type Partials = Vec<Box<dyn Reduction>>;

/// What a task leaves.
pub(super) struct State {
    /// That of its task.
    pub run: usize,
    pub partials: Partials,
}

pub(super) type Tasks<'t> = Box<dyn Iterator<Item = Task> + Send + 't>;

/// The tasks of this length along an axis of a domain.
pub(super) fn tasks<'t>(
    env: &'t Environment<'t>,
    axis: Axis,
    domain: Domain,
    length: u64,
) -> Tasks<'t> {
    if axis == Axis::Rows {
        return Box::new(cut(0..env.rows(domain), length).map(Task::Rows));
    }
    let ranges =
        env.swept(domain).into_iter().flat_map(move |band| env.whole_band(band).cut(length));
    Box::new(ranges.map(|range| Task::Columns { range, tensor: None }))
}

/// The same by columns, cut from the start of each tensor.
fn tasks_of_tensors<'t>(env: &'t Environment<'t>, domain: Domain, length: u64) -> Tasks<'t> {
    let layout = env.layout();
    let of_band = move |band: usize| match env.pack {
        Some(pack) => pack.tensors.clone(),
        None => layout.bands[band].segments.clone(),
    };
    let tensors = env.swept(domain).into_iter().flat_map(of_band);
    Box::new(tensors.flat_map(move |tensor| {
        env.whole_tensor(tensor)
            .cut(length)
            .map(move |range| Task::Columns { range, tensor: Some(tensor) })
    }))
}

/// The instructions of which each task leaves a partial result.
fn across_sweep<'r>(round: &'r Round<'r>) -> impl Iterator<Item = &'r Instruction> {
    round.node.schedule.instructions().filter(|instruction| round.leaves_partial(instruction))
}

/// Partial results that are begun on an section, and have been fed nothing.
pub(super) fn empty_partials(round: &Round<'_>, section: &Section) -> Result<Partials> {
    let begun = |instruction| {
        let mut reduction = reductions::create(round, instruction)?;
        reduction.begin(round, section);
        Ok(reduction)
    };
    across_sweep(round).map(begun).collect()
}

fn merged(round: &Round<'_>, mut earlier: Partials, later: Partials) -> Result<Partials> {
    for (earlier, later) in earlier.iter_mut().zip(later) {
        earlier.merge(round, later)?;
    }
    Ok(earlier)
}

pub(super) struct Combiner<'r> {
    round: &'r Round<'r>,
    tasks: Tasks<'r>,
    /// The tasks of the current run are combined in a tree, and the runs from left to right.
    run: usize,
    of_run: Tree<Partials>,
    of_earlier_runs: Option<Partials>,
}

impl<'r> Combiner<'r> {
    pub fn new(round: &'r Round<'r>) -> Self {
        let Round { env, node, .. } = *round;
        let length = node.configuration.task_length;
        let tasks = match !round.by_rows() && node.schedule.reduces_tensors(env.graph) {
            true => tasks_of_tensors(env, node.domain, length),
            false => tasks(env, node.axis, node.domain, length),
        };
        Self { round, tasks, run: 0, of_run: Tree::default(), of_earlier_runs: None }
    }

    fn close_run(&mut self) -> Result<()> {
        let round = self.round;
        let Some(of_run) = self.of_run.take(|earlier, later| merged(round, earlier, later))? else {
            return Ok(());
        };
        self.of_earlier_runs = Some(match self.of_earlier_runs.take() {
            Some(earlier) => merged(round, earlier, of_run)?,
            None => of_run,
        });
        Ok(())
    }

    /// Delivers every aggregate, and returns those that are scalars.
    pub fn finish(&mut self) -> Result<Vec<Scalar>, Stop> {
        let round = self.round;
        self.close_run()?;
        let partials = match self.of_earlier_runs.take() {
            Some(partials) => partials,
            // Without columns there were no tasks.
            None => empty_partials(round, &round.whole)?,
        };
        let mut scalars = Vec::new();
        let scratch = &mut Scratch::default();
        for (instruction, mut reduction) in across_sweep(round).zip(partials) {
            let id = instruction.node;
            let is_scalar = round[id].kind == Kind::Scalar;
            let mut values = is_scalar
                .then(|| Buffer::zeroed(round.env.breadth(id) as usize * size_of::<f64>()));
            reduction.finish(&mut Delivery {
                round,
                instruction,
                scratch,
                register: values.as_deref_mut(),
            })?;
            if let Some(values) = values {
                scalars.push(Scalar { id, value: round.env.scalar(id, values)? });
            }
        }
        Ok(scalars)
    }
}

impl Master for Combiner<'_> {
    type Task = Task;
    type State = State;
    type Result = Vec<Scalar>;
    type Error = Stop;

    fn next_task(&mut self) -> Option<Task> {
        self.tasks.next()
    }

    fn combine(&mut self, state: State) -> Result<(), Stop> {
        if state.run != self.run {
            self.close_run()?;
            self.run = state.run;
        }
        let round = self.round;
        Ok(self.of_run.push(state.partials, |earlier, later| merged(round, earlier, later))?)
    }

    fn end_round(&mut self) -> Result<Verdict<Vec<Scalar>>, Stop> {
        self.finish().map(Verdict::Halt)
    }
}
