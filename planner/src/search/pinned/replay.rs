//! Makes the choices of a pinned plan again, through the validity checks.

use itertools::Itertools;

use super::{Pin, Pinned, inputs, numbered, shape_of};
use crate::{
    Bytes, Configuration, Constraint, Domain, Exec, NodeId, Plan, Problem,
    search::{
        assemble,
        configure::distance,
        memo::{Aim, Found},
        round::Round,
        setting::Setting,
        space::{Choice, Space},
        tally::Tally,
        topology::Topology,
    },
};

const MISFIT: &str = "its passes do not fit this program";

impl Pinned {
    pub(in crate::search) fn replay(&self, forms: &[&Problem]) -> Result<Plan, String> {
        let (plain, constraints) = (forms[0], &forms[0].constraints);
        let staging = |form: &Problem| form.statistics.staging.as_ref().map(|it| it.location);
        let alike = forms.iter().filter(|form| {
            (form.graph.rewrite, staging(form).is_some()) == (self.rewrite, self.staging.is_some())
        });
        // A staging that outgrows its memory ends on disk.
        let form = alike.min_by_key(|form| staging(form) != self.staging);
        let given = inputs(&plain.graph, &plain.statistics);
        for (old, new) in self
            .inputs
            .iter()
            .cartesian_product(&given)
            .unique_by(|(old, new)| (&old.name, &new.name))
        {
            let mut pairs =
                [(&*old.shape, &*new.shape), (old.layout.words(), new.layout.words())].into_iter();
            if let Some((then, now)) = pairs.find(|(then, now)| old.name == new.name && then != now)
            {
                return Err(format!(
                    "it was made for `{}` as {then}, and now that is {now}",
                    old.name
                ));
            }
        }
        let problem = form.ok_or(
            "it has a rewrite or a way to read its input that is forbidden or does not apply",
        )?;
        if shape_of(&problem.graph, &problem.statistics) != self.program {
            return Err(
                "it was made for another program, or for other inputs, parameters or outputs of it"
                    .into(),
            );
        }
        let (topology, ids, mut strategy) =
            (Topology::new(problem), numbered(&problem.graph), self.strategy.clone());
        for caching in &mut strategy.caches {
            let is_possible =
                caching.eighths <= 8 && caching.density.is_none_or(|it| (0.0..=1.0).contains(&it));
            caching.node = *ids
                .get(caching.node)
                .filter(|&&id| is_possible && topology.input(id).is_some())
                .ok_or(MISFIT)?;
            if caching.eighths > 0 && constraints.has(Constraint::NoCache) {
                return Err("it has a cache, which cache=none forbids".into());
            }
        }
        if strategy.cluster_copy.is_some() && constraints.has(Constraint::NoCache) {
            return Err("it has a cache, which cache=none forbids".into());
        }
        let setting =
            Setting::new(&topology, &strategy, (problem.budget, constraints), Aim::Cheapest);
        let mut plan =
            assemble::plan(&setting, &rounds(&Space::new(&setting, 0, 0), &self.work, &ids)?);
        plan.search.is_pinned = true;
        Ok(plan)
    }
}

fn rounds(space: &Space<'_>, pins: &[Pin], ids: &[NodeId]) -> Result<Vec<Round>, String> {
    let (mut rounds, mut step, mut pins) = (Vec::new(), space.start(), pins.iter());
    let mut last: Option<&Pin> = None;
    loop {
        if let (Some(draft), Some(Pin::Loop { body, .. })) = (step.repeats, last) {
            let inside = space.inside(draft.node, draft.outside_kib);
            rounds.push(
                space.looped(draft, Found::of(&inside, self::rounds(&inside, body, ids)?).into()),
            );
        }
        for draft in step.drafts.iter() {
            let mut tally = Tally::default();
            let pin = last.filter(|_| draft.schedule.scans_stack());
            let valid = space.checked(draft, &mut tally, None, |all| {
                pin.map_or(all.clone(), |pin| nearest(all, pin))
            });
            let priced = valid.into_iter().min_by_key(|priced| priced.rank()).ok_or_else(|| {
                tally.reasons().next().unwrap_or_else(|| match pin {
                    Some(Pin::Pass { exec: Exec::Cluster, .. })
                        if space.problem.cluster.is_none() =>
                    {
                        "it needs a cluster".into()
                    }
                    Some(_) => format!(
                        "a pass of it is against {}",
                        space.setting.constraints.iter().join(", ")
                    ),
                    None => format!(
                        "the memory check finds that it needs more than the budget of {}",
                        Bytes(space.setting.budget)
                    ),
                })
            })?;
            rounds.push(Round::Sweep(draft.clone(), priced));
        }
        last = pins.next();
        let choice = match last {
            None => {
                return if space.open_domain(&step.next).is_none() {
                    Ok(rounds)
                } else {
                    Err(MISFIT.into())
                };
            }
            Some(Pin::Loop { node, .. }) => Choice::Loop(
                space
                    .ready_loops(&step.next)
                    .find(|id| Some(id) == ids.get(*node))
                    .ok_or(MISFIT)?,
            ),
            Some(Pin::Pass { axis, targets, .. }) => {
                let found = [Domain::Computed, Domain::Carried].into_iter().find_map(|domain| {
                    let mut possible = space.targets(&step.next, *axis, domain);
                    possible.retain(|id| targets.iter().any(|&target| ids.get(target) == Some(id)));
                    (!possible.is_empty() && possible.len() == targets.len()).then_some(possible)
                });
                Choice::Pass(*axis, found.ok_or(MISFIT)?)
            }
        };
        step = space
            .advance(&step.next, &choice)
            .ok_or("it shares a pass, which share=off forbids")?;
    }
}

/// The configurations that are most like a pinned one, whether or not they are valid.
fn nearest(all: Vec<Configuration>, pin: &Pin) -> Vec<Configuration> {
    let &Pin::Pass { sweep, format, block, exec, threads, task_length, group_slices, .. } = pin
    else {
        return all;
    };
    let alike = all.into_iter().filter(|it| {
        (it.sweep, it.format, it.exec, it.group_slices) == (sweep, format, exec, group_slices)
    });
    // The size of a job on the cluster follows from the budget.
    alike.min_set_by_key(|it| {
        let tasks = task_length
            .map_or(it.threads.abs_diff(threads) as u64, |length| it.task_length.abs_diff(length));
        (distance(it.block_rows, block[0]) + distance(it.block_columns, block[1]), tasks)
    })
}
