//! Makes the choices of a pinned plan again, through the validity checks.

use itertools::Itertools;

use super::{Pinned, inputs, shape};
use crate::{
    Bytes, Caching, Configuration, Constraint, Domain, Exec, Format, Location, Plan, Problem,
    Regime, Sweep,
    pins::{Pin, PinnedChoice, PinnedClass, PinnedPass},
    search::{
        assemble,
        classes::{self, Searched},
        configure::{self, distance, tally::Tally},
        moves::{Choice, Logical, LogicalPass, Space},
        pack_problem::{PackProblem, PackSize},
        physical::{Physical, Priced, ScopePlan, SweepPlan},
        placement::{Limits, Method, OfferSet, Offers, Placement},
        split::Split,
        state::{Decision, State},
        topology::Topology,
        transition::Transition,
    },
};

const MISFIT: &str = "its passes do not fit this program";
const NO_CLUSTER: &str = "it needs a cluster";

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
        let topology =
            match self.work.iter().any(|pin| matches!(pin.choice, PinnedChoice::Tensors { .. })) {
                true if !forms[0].constraints.allow_sweep(Sweep::Tensors) => {
                    return Err(format!(
                        "its sweep by tensors is against {}",
                        forms[0].constraints.iter().join(", ")
                    ));
                }
                true => Topology::around(problem, Split::of(problem).ok_or(MISFIT)?),
                false => Topology::new(problem),
            };
        let own = self.with_nodes_of(problem).ok_or(MISFIT)?;
        let limits = Limits { budget: problem.budget, constraints: &forms[0].constraints };
        let offers = own.offers(&topology, limits)?;
        let space = Space::of_program(Placement::new(&topology, &offers, limits));
        let work = work(&space, State::at_head(&space, space.head()), &own.work)?;
        let mut plan = assemble::plan(space.placement, &work);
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
            form.graph.rewrite == self.rewrite
                && staging(form).is_some() == self.staging.is_some()
                && form.statistics.is_surveyed() == self.is_surveyed
        };
        // A staging that outgrows its memory ends on disk.
        let form =
            forms.iter().copied().filter(is_alike).min_by_key(|form| staging(form) != self.staging);
        form.ok_or(
            "it has a rewrite or a way to read its input that is forbidden or does not apply",
        )
    }

    /// The same with a graph's nodes in place of their numbers.
    fn with_nodes_of(&self, problem: &Problem) -> Option<Self> {
        let ids = shape::numbered(&problem.graph);
        let mut own = self.clone();
        let mut has_all = true;
        own.each_node(&mut |node| match ids.get(*node) {
            Some(&id) => *node = id,
            None => has_all = false,
        });
        has_all.then_some(own)
    }

    /// The copies that it makes.
    fn offers(&self, topology: &Topology<'_>, limits: Limits<'_>) -> Result<Offers, &'static str> {
        let copies = self.work.iter().filter_map(|pin| match &pin.choice {
            PinnedChoice::Copy(cachings) => Some(cachings.clone()),
            _ => None,
        });
        let copies = copies.unique().collect_vec();
        if !copies.is_empty() && limits.constraints.has(Constraint::NoCache) {
            return Err("it has a cache, which cache=none forbids");
        }
        let is_possible = |caching: &Caching| {
            let is_on_cluster = caching.location == Location::Cluster;
            let has_format = match caching.format {
                Format::Sparse => self.sparse.is_some_and(|stack| stack.node == caching.node),
                format => format == Format::Dense,
            };
            (is_on_cluster || topology.input(caching.node).is_some())
                && (1..=8).contains(&caching.eighths)
                && caching.cut.is_some() == is_on_cluster
                && has_format
        };
        let has_density = self.sparse.is_none_or(|stack| (0.0..=1.0).contains(&stack.density));
        if !has_density || !copies.iter().flatten().all(is_possible) {
            return Err(MISFIT);
        }
        if topology.problem.cluster.is_none() && copies.iter().flatten().any(|it| it.cut.is_some())
        {
            return Err(NO_CLUSTER);
        }
        Ok(Offers::making(topology, limits.constraints, self.sparse, copies))
    }
}

/// The work of one scope.
fn work(space: &Space<'_>, mut state: State, pins: &[Pin]) -> Result<Vec<Physical>, String> {
    let mut all = Vec::new();
    for pin in pins {
        let decision = decision(space, &state, pin).ok_or(MISFIT)?;
        let logical = space
            .selecting_in_rounds(pin.selects_in_rounds)
            .advance(&state.done, &decision.choice)
            .ok_or("it shares a pass, which share=off forbids")?;
        let mut transition =
            Transition::of(space, &state, &decision, &logical).ok_or_else(|| too_large(space))?;
        all.append(&mut transition.before);
        for (_, part) in &transition.parts {
            all.push(match (part, &pin.choice) {
                (Logical::Loop(repeat), PinnedChoice::Loop { body, .. }) => {
                    let (inside, head) = transition.inside(repeat);
                    let body = ScopePlan::of(work(&inside, head, body)?);
                    Physical::of_loop(
                        space,
                        repeat.clone(),
                        transition.kib_beside(repeat),
                        body.into(),
                    )
                }
                (Logical::Pass(pass), PinnedChoice::Pass(pin)) if pass.schedule.scans_stack() => {
                    Physical::of_pass(
                        space,
                        pass.clone(),
                        configured(&transition.space, pass, Some(pin))?,
                    )
                }
                (Logical::Tensors(sweep), PinnedChoice::Tensors { pack_columns, classes }) => {
                    let plan = sweep_plan(
                        &transition.space,
                        transition.room_for(sweep),
                        *pack_columns,
                        classes,
                    )?;
                    let beside_bytes = transition.bytes_beside(sweep);
                    Physical::Tensors { logical: sweep.clone(), beside_bytes, plan: plan.into() }
                }
                // A step is not pinned.
                (Logical::Pass(step), _) => Physical::of_pass(
                    space,
                    step.clone(),
                    configured(&transition.space, step, None)?,
                ),
                _ => return Err(MISFIT.into()),
            });
        }
        all.extend(transition.after);
        state = transition.next;
    }
    if !state.is_final(space) {
        return Err(MISFIT.into());
    }
    Ok(all)
}

/// The sweep by tensors that has these classes.
fn sweep_plan(
    space: &Space<'_>,
    room: u64,
    pack_columns: u64,
    pinned: &[PinnedClass],
) -> Result<SweepPlan, String> {
    let extent = &space.problem.statistics.computed;
    let mut all = Vec::new();
    for packs in extent.packs(pack_columns).chunk_by(|one, other| one.band == other.band) {
        let mut regimes = Vec::new();
        for class in pinned.iter().filter(|class| class.band == packs[0].band) {
            let PinnedClass { band, regime, columns, tensors, .. } = *class;
            if !(1..=extent.columns()).contains(&columns)
                || !(1..=extent.tensors.len()).contains(&tensors)
            {
                return Err(MISFIT.into());
            }
            // On fewer threads the packs keep their plan, and fewer of them run at once.
            let regime =
                Regime { at_once: regime.at_once.clamp(1, space.problem.threads), ..regime };
            if !classes::regimes(space, band)
                .iter()
                .any(|it| it.is_held == regime.is_held && it.at_once >= regime.at_once)
            {
                return Err(against_constraints(space));
            }
            let size = PackSize { band, columns, tensors };
            let problem = PackProblem::new(space, size, regime, room);
            if problem.filling_bytes() > problem.problem.budget {
                return Err("its packs of tensors do not fit the budget".into());
            }
            let body = problem.with_space(|space, head| work(space, head, &class.body))?;
            regimes.push(Searched::new(problem, size, ScopePlan::of(body)));
        }
        all.extend(classes::assign(regimes, packs).ok_or(MISFIT)?);
    }
    Ok(classes::sweep(space, pack_columns, all))
}

fn against_constraints(space: &Space<'_>) -> String {
    format!("a pass of it is against {}", space.placement.constraints.iter().join(", "))
}

/// What a pin decides, if that is possible in a state.
fn decision(space: &Space<'_>, state: &State, pin: &Pin) -> Option<Decision> {
    let offers = space.placement.offers;
    let held =
        |cachings: &[Caching]| offers.those(state.copies, |it| cachings.contains(&it.cachings[0]));
    let releases = held(&pin.releases);
    let changes_copies = !releases.is_empty() || pin.spills_from != state.spills_from;
    if changes_copies && !space.is_outermost() {
        return None;
    }
    let reads = match pin.choice {
        PinnedChoice::Copy(_) => OfferSet::NONE,
        _ => held(&pin.reads).with(state.copies.among(offers.binding)).without(releases),
    };
    let method = Method {
        reads,
        spills_from: pin.spills_from,
        selects_in_rounds: pin.selects_in_rounds,
        reads_in_place: pin.reads_in_place,
    };
    Some(Decision { choice: choice(space, state, &pin.choice)?, releases, method })
}

fn choice(space: &Space<'_>, state: &State, pinned: &PinnedChoice) -> Option<Choice> {
    let offers = space.placement.offers;
    match pinned {
        PinnedChoice::Steps => (!state.has_started).then_some(Choice::Steps),
        _ if !state.has_started => None,
        PinnedChoice::Copy(cachings) if space.is_outermost() => {
            let open = offers.all().without(state.copies);
            offers.those(open, |offer| offer.cachings == *cachings).iter().next().map(Choice::Copy)
        }
        PinnedChoice::Copy(_) => None,
        PinnedChoice::Tensors { .. } => space.ready_sweep(&state.done).map(Choice::Tensors),
        PinnedChoice::Loop { node, recomputes, .. } => {
            let is_ready = space.ready_loops(&state.done).contains(node);
            is_ready.then(|| Choice::Loop { node: *node, recomputes: recomputes.clone() })
        }
        PinnedChoice::Pass(PinnedPass { axis, targets, .. }) => {
            [Domain::Computed, Domain::Carried].into_iter().find_map(|domain| {
                let mut possible = space.targets(&state.done, *axis, domain);
                possible.retain(|id| targets.contains(id));
                let has_all = !possible.is_empty() && possible.len() == targets.len();
                has_all.then_some(Choice::Pass(*axis, possible))
            })
        }
    }
}

fn too_large(space: &Space<'_>) -> String {
    let budget = Bytes(space.placement.budget);
    format!("the memory check finds that it needs more than the budget of {budget}")
}

/// The best valid configuration of those that are most like a pin, or why there is none.
fn configured(
    space: &Space<'_>,
    pass: &LogicalPass,
    pin: Option<&PinnedPass>,
) -> Result<Priced, String> {
    // Partitions that the search would not try are there to be had by a constraint.
    let mut constraints = space.placement.constraints.clone();
    if let Some(pin) = pin.filter(|pin| pin.partition_bytes > 0)
        && constraints.partition().is_none()
    {
        constraints.set(Constraint::Partition(pin.partition_bytes));
    }
    let placement = Placement { constraints: &constraints, ..space.placement };
    let mut tally = Tally::default();
    let valid = configure::valid_among(&Space { placement, ..*space }, pass, &mut tally, &|all| {
        nearest(all, pin)
    });
    if let Some(best) = valid.into_iter().min_by_key(Priced::rank) {
        return Ok(best);
    }
    if let Some(reason) = tally.reasons().next() {
        return Err(reason);
    }
    Err(match pin {
        Some(pin) if pin.exec == Exec::Cluster && space.problem.cluster.is_none() => {
            NO_CLUSTER.into()
        }
        Some(_) => against_constraints(space),
        None => too_large(space),
    })
}

/// The configurations that are most like a pinned one, whether or not they are valid.
fn nearest(all: Vec<Configuration>, pin: Option<&PinnedPass>) -> Vec<Configuration> {
    let Some(&PinnedPass {
        sweep,
        format,
        block,
        exec,
        threads,
        task_length,
        group_slices,
        partition_bytes,
        selects_at_once,
        ..
    }) = pin
    else {
        return all;
    };
    let [rows, columns] = block;
    let is_alike = |it: &Configuration| {
        it.sweep == sweep
            && it.format == format
            && it.exec == exec
            && it.group_slices == group_slices
            && it.partition_bytes == partition_bytes
            && it.selects_at_once == selects_at_once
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
