//! Makes the choices of a pinned plan again, through the validity checks.

use itertools::Itertools;

use super::{Pin, Pinned, inputs, shape};
use crate::{
    Bytes, Configuration, Constraint, Domain, Exec, NodeId, Plan, Problem, Strategy,
    search::{
        assemble,
        configure::{self, distance, tally::Tally},
        moves::{Choice, LogicalPass, Space, State},
        physical::{Physical, Priced, ScopePlan},
        placement::{Limits, Placement},
        topology::Topology,
    },
};

const MISFIT: &str = "its passes do not fit this program";

impl Pinned {
    pub(in crate::search) fn replay(&self, forms: &[&Problem]) -> Result<Plan, String> {
        self.check_inputs(forms[0])?;
        let problem = self.form_among(forms)?;
        if shape::checksum_of(&problem.graph, &problem.statistics) != self.program {
            return Err(
                "it was made for another program, or for other inputs, parameters or outputs of it"
                    .into(),
            );
        }
        let topology = Topology::new(problem);
        let ids = shape::numbered(&problem.graph);
        let strategy = self.strategy_for(&topology, &ids)?;
        let limits = Limits { budget: problem.budget, constraints: &forms[0].constraints };
        let has_cache =
            strategy.cluster_copy.is_some() || strategy.caches.iter().any(|it| it.eighths > 0);
        if has_cache && limits.constraints.has(Constraint::NoCache) {
            return Err("it has a cache, which cache=none forbids".into());
        }
        let placement = Placement::new(&topology, &strategy, limits);
        let work = work(&Space::of_program(&placement), &self.work, &ids)?;
        let mut plan = assemble::plan(&placement, &work);
        plan.search.is_pinned = true;
        Ok(plan)
    }

    fn check_inputs(&self, problem: &Problem) -> Result<(), String> {
        let given = inputs(&problem.graph, &problem.statistics);
        for then in self.inputs.iter().unique_by(|input| &input.name) {
            let Some(now) = given.iter().find(|input| input.name == then.name) else { continue };
            let changed = |was: &str, is: &str| {
                format!("it was made for `{}` as {was}, and now that is {is}", then.name)
            };
            if then.shape != now.shape {
                return Err(changed(&then.shape, &now.shape));
            }
            if then.layout != now.layout {
                return Err(changed(then.layout.words(), now.layout.words()));
            }
        }
        Ok(())
    }

    fn form_among<'p>(&self, forms: &[&'p Problem]) -> Result<&'p Problem, &'static str> {
        let staging = |form: &Problem| form.statistics.staging.as_ref().map(|it| it.location);
        let is_alike = |form: &&Problem| {
            form.graph.rewrite == self.rewrite && staging(form).is_some() == self.staging.is_some()
        };
        // A staging that outgrows its memory ends on disk.
        let form =
            forms.iter().copied().filter(is_alike).min_by_key(|form| staging(form) != self.staging);
        form.ok_or(
            "it has a rewrite or a way to read its input that is forbidden or does not apply",
        )
    }

    /// Its strategy, with this graph's nodes in place of their numbers.
    fn strategy_for(
        &self,
        topology: &Topology<'_>,
        ids: &[NodeId],
    ) -> Result<Strategy, &'static str> {
        let mut strategy = self.strategy.clone();
        for caching in &mut strategy.caches {
            caching.node = *ids.get(caching.node).ok_or(MISFIT)?;
            let is_possible = topology.input(caching.node).is_some()
                && caching.eighths <= 8
                && caching.density.is_none_or(|density| (0.0..=1.0).contains(&density));
            if !is_possible {
                return Err(MISFIT);
            }
        }
        Ok(strategy)
    }
}

/// The work of one scope.
fn work(space: &Space<'_>, pins: &[Pin], ids: &[NodeId]) -> Result<Vec<Physical>, String> {
    let mut all = Vec::new();
    let start = space.start().sweeps;
    for step in start.passes.iter() {
        all.push(Physical::Pass { logical: step.clone(), priced: configured(space, step, None)? });
    }
    let mut state = start.next;
    for pin in pins {
        let choice = choice(space, &state, pin, ids).ok_or(MISFIT)?;
        let next =
            space.advance(&state, &choice).ok_or("it shares a pass, which share=off forbids")?;
        if let (Some(repeat), Pin::Loop { body, .. }) = (next.repeat, pin) {
            let inside = space.inside(repeat.node, repeat.outside_kib);
            let body = ScopePlan::of(&inside, work(&inside, body, ids)?);
            all.push(Physical::of_loop(space, repeat, body.into()));
        }
        for pass in next.sweeps.passes.iter() {
            // A step is not pinned.
            let pin = pass.schedule.scans_stack().then_some(pin);
            all.push(Physical::Pass {
                logical: pass.clone(),
                priced: configured(space, pass, pin)?,
            });
        }
        state = next.sweeps.next;
    }
    if space.open_domain(&state).is_some() {
        return Err(MISFIT.into());
    }
    Ok(all)
}

/// What a pin chooses, if that is possible in a state.
fn choice(space: &Space<'_>, state: &State, pin: &Pin, ids: &[NodeId]) -> Option<Choice> {
    match pin {
        Pin::Loop { node, .. } => {
            space.ready_loops(state).find(|id| Some(id) == ids.get(*node)).map(Choice::Loop)
        }
        Pin::Pass { axis, targets, .. } => {
            [Domain::Computed, Domain::Carried].into_iter().find_map(|domain| {
                let mut possible = space.targets(state, *axis, domain);
                possible.retain(|id| targets.iter().any(|&target| ids.get(target) == Some(id)));
                let has_all = !possible.is_empty() && possible.len() == targets.len();
                has_all.then_some(Choice::Pass(*axis, possible))
            })
        }
    }
}

/// The best valid configuration of those that are most like a pin, or why there is none.
fn configured(space: &Space<'_>, pass: &LogicalPass, pin: Option<&Pin>) -> Result<Priced, String> {
    let mut tally = Tally::default();
    let valid = configure::valid_among(space, pass, &mut tally, &|all| nearest(all, pin));
    if let Some(best) = valid.into_iter().min_by_key(Priced::rank) {
        return Ok(best);
    }
    if let Some(reason) = tally.reasons().next() {
        return Err(reason);
    }
    let Placement { budget, constraints, .. } = *space.placement;
    Err(match pin {
        Some(Pin::Pass { exec: Exec::Cluster, .. }) if space.problem.cluster.is_none() => {
            "it needs a cluster".into()
        }
        Some(_) => format!("a pass of it is against {}", constraints.iter().join(", ")),
        None => format!(
            "the memory check finds that it needs more than the budget of {}",
            Bytes(budget)
        ),
    })
}

/// The configurations that are most like a pinned one, whether or not they are valid.
fn nearest(all: Vec<Configuration>, pin: Option<&Pin>) -> Vec<Configuration> {
    let Some(&Pin::Pass { sweep, format, block, exec, threads, task_length, group_slices, .. }) =
        pin
    else {
        return all;
    };
    let [rows, columns] = block;
    let is_alike = |it: &Configuration| {
        it.sweep == sweep
            && it.format == format
            && it.exec == exec
            && it.group_slices == group_slices
    };
    // The size of a job on the cluster follows from the budget.
    all.into_iter().filter(is_alike).min_set_by_key(|it| {
        let of_tasks = match task_length {
            Some(length) => it.task_length.abs_diff(length),
            None => it.threads.abs_diff(threads) as u64,
        };
        (distance(it.block_rows, rows) + distance(it.block_columns, columns), of_tasks)
    })
}
