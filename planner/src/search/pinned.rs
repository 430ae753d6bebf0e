//! A plan as a file: the choices that the search made, which are made again through the checks.
//!
//! Nodes are numbered without the constants, so a pinned plan outlives a change of a parameter's
//! value as long as the graph keeps its shape.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    assemble,
    configure::distance,
    memo::{Aim, Found},
    round::Round,
    setting::Setting,
    space::{Choice, Space},
    tally::Tally,
    topology::Topology,
};
use crate::{
    Axis, Bytes, Configuration, Constraint, Domain, Exec, Extra, Format, Graph, Location, NodeId,
    Order, Plan, Problem, Rewrite, Statistics, Strategy, Sweep, Work,
};

const KIND: &str = "aggplan plan";
const VERSION: u64 = 1;
const MISFIT: &str = "its passes do not fit this program";

/// The choices of a plan, apart from any budget, machine or file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    /// A checksum of the graph's shape.
    program: u32,
    inputs: Vec<Input>,
    rewrite: Option<Rewrite>,
    staging: Option<Location>,
    strategy: Strategy,
    work: Vec<Pin>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Input {
    name: String,
    shape: String,
    format: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pin {
    Pass {
        axis: Axis,
        targets: Vec<usize>,
        sweep: Sweep,
        format: Format,
        block: [u64; 2],
        exec: Exec,
        threads: usize,
        /// Only on the cluster is it a choice.
        task_length: Option<u64>,
        group_slices: u64,
    },
    Loop {
        node: usize,
        body: Vec<Pin>,
    },
}

/// The nodes that are not constants.
fn numbered(graph: &Graph) -> Vec<NodeId> {
    graph.ids().filter(|&id| graph.constant(id).is_none()).collect()
}

fn checksum(value: &Value) -> u32 {
    crc32fast::hash(value.to_string().as_bytes())
}

/// A staging may be what counts the groups.
fn shape_of(graph: &Graph, statistics: &Statistics) -> u32 {
    let ids = numbered(graph);
    let nodes = ids.iter().map(|&id| {
        let (node, operands) =
            (&graph[id], graph.operands(id).map(|it| ids.binary_search(&it).ok()));
        // The number of peers is that of the rows whose weight is not 0.
        let groups = node.extra.map(|extra| {
            if let (Extra::Groups(count), None) = (extra, &statistics.staging) { count } else { 0 }
        });
        json!([node.op, node.kind, groups, node.scope, operands.collect_vec()])
    });
    checksum(&nodes.collect())
}

fn inputs(graph: &Graph, statistics: &Statistics) -> Vec<Input> {
    let input = |(&id, input): (&NodeId, &crate::InputStatistics)| {
        let format = match input.order {
            Order::SeparateRows => "rows that are stored apart",
            Order::AdjacentRows => "an array in row-major order",
            Order::SparseRows(_) => "sparse rows",
            Order::Columns | Order::TransposedRows(_) => "arrays in column-major order",
        };
        Input { name: graph.label(id), shape: input.shape.clone(), format: format.into() }
    };
    statistics.inputs.iter().map(input).collect()
}

impl Plan {
    /// Its choices.
    pub fn pinned(&self) -> Pinned {
        let (ids, mut strategy) = (numbered(&self.graph), self.strategy.clone());
        strategy.caches.iter_mut().for_each(|it| it.node = ids.partition_point(|&id| id < it.node));
        let (program, inputs) =
            (shape_of(&self.graph, &self.statistics), inputs(&self.graph, &self.statistics));
        Pinned {
            program,
            inputs,
            rewrite: self.graph.rewrite,
            staging: self.statistics.staging.as_ref().map(|it| it.location),
            strategy,
            work: self.pins(&self.work, &ids),
        }
    }

    fn pins(&self, work: &[Work], ids: &[NodeId]) -> Vec<Pin> {
        let number = |node: NodeId| ids.partition_point(|&id| id < node);
        let pin = |work: &Work| match work {
            Work::Loop(it) => {
                Some(Pin::Loop { node: number(it.node), body: self.pins(&it.body, ids) })
            }
            &Work::Node(id) => {
                let node = &self.nodes[id];
                let Configuration {
                    sweep,
                    format,
                    exec,
                    threads,
                    block_rows,
                    block_columns,
                    group_slices,
                    task_length,
                    ..
                } = node.configuration;
                let (axis, targets) =
                    (node.axis, node.targets.iter().copied().map(number).collect());
                let block = [block_rows, block_columns];
                node.schedule.scans_stack().then_some(Pin::Pass {
                    axis,
                    targets,
                    sweep,
                    format,
                    block,
                    exec,
                    threads,
                    task_length: (exec == Exec::Cluster).then_some(task_length),
                    group_slices,
                })
            }
        };
        work.iter().filter_map(pin).collect()
    }
}

impl Pinned {
    /// The text of its file.
    pub fn to_json(&self) -> String {
        let plan = json!(self);
        format!(
            "{:#}\n",
            json!({ "kind": KIND, "version": VERSION, "checksum": checksum(&plan), "plan": plan })
        )
    }

    /// Reads the text of a file, or says why it cannot.
    pub fn from_json(text: &str) -> Result<Self, String> {
        let damaged = |cause: serde_json::Error| format!("the pinned plan is damaged: {cause}");
        let file: Value = serde_json::from_str(text).map_err(damaged)?;
        if file["kind"] != KIND {
            Err("this is not a pinned plan; make one with --save-plan".into())
        } else if file["version"] != VERSION {
            Err(format!(
                "the pinned plan has version {}, and this aggplan reads {VERSION}",
                file["version"]
            ))
        } else if file["checksum"] != checksum(&file["plan"]) {
            Err("the pinned plan is damaged: its checksum is wrong".into())
        } else {
            Self::deserialize(&file["plan"]).map_err(damaged)
        }
    }

    /// Whether it takes a stack in the sparse format.
    pub fn is_sparse(&self) -> bool {
        self.strategy.caches.iter().any(|caching| caching.density.is_some())
    }

    pub(super) fn replay(&self, forms: &[&Problem]) -> Result<Plan, String> {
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
            let mut pairs = [(&old.shape, &new.shape), (&old.format, &new.format)].into_iter();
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
