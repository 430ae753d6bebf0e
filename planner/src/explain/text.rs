//! A plan as text for people.

use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::{
    explanation::{Explanation, in_words, title, title_of_class, title_of_conversion},
    why::RunnerUp,
};
use crate::{
    Action, Bytes, Cache, Caching, Change, Configuration, Cost, Count, Domain, Exec, Kind,
    Location, Loop, Measured, Op, Order, Pack, Part, Plan, PlanNode, Regime, Search, Staging,
    Stored, TensorClass, Work,
    words::{Seconds, significant},
};

/// The lines of one list, past which the rest are counted.
const MOST_LINES: usize = 12;
const ROUNDING: &str = " (may change rounding)";

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.summary(f)?;
        self.inputs(f)?;
        if let Some(cluster) = &self.plan.cluster {
            let executors = Count(cluster.executors.into()).of("executor");
            let cores = Count(cluster.cores.into()).of("core");
            writeln!(
                f,
                "\nCluster: {executors} of {cores}, and {} for each job",
                Seconds(cluster.job_seconds)
            )?;
        }
        if let Some(rewrite) = self.plan.graph.rewrite {
            writeln!(f, "\nRewrite{ROUNDING}\n  {rewrite}")?;
            for it in &self.plan.graph.substitutions {
                writeln!(f, "  {} = {}", it.variable, it.formula)?;
            }
        }
        if let Some(staging) = &self.plan.statistics.staging {
            self.staging(f, staging)?;
        }
        self.work(f, &self.plan.work)?;
        self.spilled_carried_values(f)?;
        self.scalars(f)?;
        self.finishing(f)?;
        self.search(f)
    }
}

impl Explanation<'_> {
    fn summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Plan { cost, budget, .. } = self.plan;
        writeln!(
            f,
            "Plan: {}, about {}, at most {} of the {} budget",
            Count(self.plan.passes().count() as u64).of("pass"),
            Seconds(cost.seconds),
            Bytes(cost.peak_bytes),
            Bytes(*budget)
        )?;
        let scans = significant(self.plan.scans());
        let noun = if scans == 1.0 { "scan" } else { "scans" };
        match self.plan.temp_disk_bytes() {
            0 => writeln!(f, "In all: {scans} {noun}, and no temporary file")?,
            bytes => {
                writeln!(f, "In all: {scans} {noun}, and {} of temporary files", Bytes(bytes))?
            }
        }
        if let Some(whole) = self.measured(Part::Whole) {
            writeln!(f, "Took: {whole} of an estimated {}", Bytes(cost.bytes_read))?;
        }
        Ok(())
    }

    fn inputs(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Plan { graph, statistics, .. } = self.plan;
        writeln!(f, "\nInputs")?;
        for (&id, input) in &statistics.inputs {
            let carried = if graph[id].domain == Domain::Carried { ", carried" } else { "" };
            write!(f, "  {:9} {}{carried}, {}", graph.label(id), graph[id].kind, input.summary)?;
            if let Some(density) = input.density
                && !matches!(input.order, Order::SparseRows(_))
            {
                write!(f, ", {:.1}% not 0 in a sample", 100.0 * density)?;
            }
            writeln!(f)?;
        }
        self.rows(f)
    }

    fn rows(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = &self.plan.statistics.rows;
        if rows.first.is_empty() {
            return Ok(());
        }
        writeln!(f, "\nRows")?;
        let width = rows.first.iter().map(|row| row.name.chars().count()).max().unwrap_or(0);
        for row in &rows.first {
            let numbers = row.numbers.iter().map(|(input, number)| format!("{input} = {number}"));
            let line = format!("  {:width$}  {}", row.name, numbers.format(", "));
            writeln!(f, "{}", line.trim_end())?;
        }
        if rows.more > 0 {
            writeln!(f, "  and {} more", Count(rows.more))?;
        }
        Ok(())
    }

    /// Tells of carried tensors that no node of the plan works on.
    fn spilled_carried_values(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Plan { graph, statistics, .. } = self.plan;
        if statistics.carried.columns() > 0
            && graph.ids().all(|id| graph[id].domain != Domain::Carried)
        {
            let columns = Count(statistics.carried.columns()).of("carried value");
            writeln!(f, "\nThen: the {columns} of each row, which are spilled as they come")?;
        }
        Ok(())
    }

    fn scalars(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let graph = &self.plan.graph;
        let is_scalar_goal = |&id: &usize| {
            matches!(graph[id].op, Op::Output(_) | Op::Check { .. } | Op::Guard)
                && graph[id].kind == Kind::Scalar
        };
        if graph.ids().any(|id| is_scalar_goal(&id)) {
            writeln!(f, "\nScalars")?;
            list(f, "computes", graph.ids().filter(is_scalar_goal).map(|id| graph.definition(id)))?;
        }
        Ok(())
    }

    fn search(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Plan { cost, search, constraints, .. } = self.plan;
        write!(f, "\nProfile: {}\nSearch: ", self.plan.profile)?;
        if search.is_pinned {
            return writeln!(f, "none; the plan is pinned");
        } else if search.is_kept {
            return writeln!(f, "none; the plan for earlier inputs is still good");
        } else if *search == Search::default() {
            return writeln!(f, "none; this is one of the alternatives");
        } else if search.optimal {
            write!(f, "optimal")?;
        } else {
            let gap = 100.0 * (cost.seconds / search.lower_bound - 1.0);
            write!(f, "stopped at its limit of effort, within {gap:.0}% of a lower bound")?;
        }
        if constraints.iter().next().is_some() {
            write!(f, " under {}", constraints.iter().format(", "))?;
        }
        writeln!(
            f,
            "; of {} candidates, {} invalid and {} dominated",
            Count(search.enumerated),
            Count(search.invalid),
            Count(search.dominated)
        )?;
        if let Some(fastest) = search.fastest {
            let gain = 100.0 * (1.0 - fastest.seconds / cost.seconds);
            writeln!(
                f,
                "  The fastest plan would save {gain:.2}% of the time, in {}.",
                Bytes(fastest.peak_bytes)
            )?;
        }
        if let Some(runners_up) = &self.runners_up {
            self.why(f, runners_up)?;
        }
        Ok(())
    }

    fn work(&self, f: &mut Formatter<'_>, work: &[Work]) -> fmt::Result {
        for work in work {
            match work {
                &Work::Node(id) => self.node(f, &self.plan.nodes[id])?,
                Work::Loop(repeat) => self.repeat(f, repeat)?,
                &Work::Convert(position) => self.conversion(f, position)?,
                Work::Release(caching) => self.release(f, caching)?,
                Work::Tensors(sweep) => {
                    sweep.classes.iter().try_for_each(|class| self.class(f, class))?
                }
            }
        }
        Ok(())
    }

    fn staging(&self, f: &mut Formatter<'_>, staging: &Staging) -> fmt::Result {
        let Staging { source, inputs, location, bytes, threads, is_done, .. } = staging;
        let threads = Count(*threads as u64).of("thread");
        let is_of_cores = self.plan.statistics.is_of_cores();
        if is_of_cores {
            writeln!(f, "\nCores: of the low-rank tensors, by QR, on {threads}{ROUNDING}")?;
        } else if *location == Location::Cluster {
            let tasks = Count(staging.threads as u64).of("task");
            writeln!(f, "\nSurvey: once, in {tasks} on the cluster")?;
        } else if staging.is_survey {
            writeln!(f, "\nSurvey: once, on {threads}")?;
        } else {
            writeln!(f, "\nStaging: once, on {threads}")?;
        }
        writeln!(
            f,
            "  {:9} {} ({} of {})",
            "reads",
            inputs.join(", "),
            Bytes(source.bytes),
            source.format
        )?;
        if !staging.is_survey {
            writeln!(f, "  {:9} {} {}", "keeps", Bytes(*bytes), in_words(*location))?;
        } else if *bytes > 0 {
            writeln!(f, "  {:9} {} of keys in memory", "keeps", Bytes(*bytes))?;
        }
        self.takes(f, self.plan.staging_cost(), Part::Staging)?;
        if !is_done && !is_of_cores {
            writeln!(
                f,
                "  It counts the rows and the groups, and what follows is then planned again."
            )?;
        }
        Ok(())
    }

    fn finishing(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(finishing) = &self.plan.statistics.finishing else { return Ok(()) };
        writeln!(f, "\nFinishing: on {}", Count(finishing.threads as u64).of("thread"))?;
        list(f, "writes", finishing.summaries.iter().cloned())?;
        self.takes(f, self.plan.finishing_cost(), Part::Finishing)
    }

    fn conversion(&self, f: &mut Formatter<'_>, position: usize) -> fmt::Result {
        let conversion = &self.plan.conversions[position];
        write!(f, "\n{}: ", title_of_conversion(self.plan, position))?;
        match &conversion.change {
            Change::Cache(cache) => writeln!(f, "{}", cached(cache))?,
            Change::ClusterCopy(copy) => writeln!(
                f,
                "all of it, dense, {} on the cluster in {} of {} {}",
                Bytes(copy.bytes),
                Count(copy.parts).of("block"),
                Count(copy.length),
                copy.axis
            )?,
            Change::Move { bytes, to, .. } => writeln!(f, "{} {}", Bytes(*bytes), in_words(*to))?,
        }
        self.takes(f, conversion.cost, Part::Conversion(position))
    }

    fn release(&self, f: &mut Formatter<'_>, caching: &Caching) -> fmt::Result {
        let name = self.plan.graph.label(caching.node);
        writeln!(
            f,
            "\nRelease: the {} copy of {name} {}",
            caching.format,
            in_words(caching.location)
        )
    }

    fn repeat(&self, f: &mut Formatter<'_>, repeat: &Loop) -> fmt::Result {
        let graph = &self.plan.graph;
        let iterations = Count(repeat.iterations).of("iteration");
        let place =
            graph[repeat.node].place.as_ref().map_or(String::new(), |place| format!(" at {place}"));
        let guess = if repeat.is_estimate { "an estimate of " } else { "" };
        writeln!(f, "\nLoop{place}: {guess}{iterations}")?;
        list(f, "carries", repeat.carries.iter().map(|it| self.stored(it)))?;
        let until = self.plan.graph.ids().find(|&id| {
            graph[id].op == Op::Until && Op::Repeat(graph[id].scope) == graph[repeat.node].op
        });
        list(
            f,
            "repeats",
            repeat.recomputes.iter().map(|&id| format!("{}, which is not kept", graph.label(id))),
        )?;
        list(f, "until", until.into_iter().map(|id| graph.label(id)))?;
        let first = Seconds(repeat.first_seconds);
        let steady = Seconds(repeat.steady_seconds);
        writeln!(
            f,
            "  {:9} {first} for the first iteration, and {steady} for each later one",
            "takes"
        )?;
        self.took(f, Part::Iteration(repeat.node))?;
        self.body(f, &repeat.body)
    }

    fn class(&self, f: &mut Formatter<'_>, class: &TensorClass) -> fmt::Result {
        let TensorClass { packs, regime, held, body, cost, .. } = class;
        writeln!(f, "\n{}: {regime}", title_of_class(class))?;
        let widest = packs.iter().map(Pack::width).max().unwrap_or(0);
        let packs = Count(packs.len() as u64).of("pack");
        writeln!(f, "  {:9} {packs} of at most {}", "in", Count(widest).of("column"))?;
        let held = held
            .iter()
            .map(|it| format!("{} ({})", self.plan.graph.label(it.caching.node), cached(it)));
        list(f, "holds", held)?;
        self.takes(f, *cost, Part::Class(class.id))?;
        self.body(f, body)
    }

    fn body(&self, f: &mut Formatter<'_>, body: &[Work]) -> fmt::Result {
        for line in fmt::from_fn(|f| self.work(f, body)).to_string().lines() {
            writeln!(f, "  |{}{line}", if line.is_empty() { "" } else { " " })?;
        }
        Ok(())
    }

    fn stored(&self, Stored { node, bytes, properties }: &Stored) -> String {
        let label = self.plan.graph.label(*node);
        let format = properties.format;
        if format.is_sequential() {
            return format!("{label} (in order, from {format})");
        }
        let location = in_words(properties.location);
        let blocks = match self.plan.graph[*node].kind {
            Kind::Scalar => String::new(),
            _ => format!(", {format}, in runs of {}", Count(properties.block)),
        };
        format!("{label} ({} {location}{blocks})", Bytes(*bytes))
    }

    fn node(&self, f: &mut Formatter<'_>, node: &PlanNode) -> fmt::Result {
        let Plan { graph, statistics, .. } = self.plan;
        let stored = |it| self.stored(it);
        let carried = if node.domain == Domain::Carried { " (carried tensors)" } else { "" };
        let rounding = if self.plan.changes_format(node) { ROUNDING } else { "" };
        writeln!(f, "\n{}{carried}: {}{rounding}", title(self.plan, node.id), node.configuration)?;
        let selected = node
            .schedule
            .instructions()
            .filter(|it| matches!(it.action, Action::Aggregate { is_in_rounds: true, .. }));
        let written = node.schedule.outputs().map(|id| {
            let output = &statistics.outputs[&id];
            format!("{} ({} to {})", graph.definition(id), Bytes(output.bytes), output.summary)
        });
        list(f, "reads", node.reads.iter().map(stored))?;
        let densified = node.densifies.iter().map(|it| {
            format!("{} to dense, tile by tile, in {}", graph.label(it.node), Seconds(it.seconds))
        });
        list(f, "converts", densified)?;
        let with_axes = |id| format!("{}  [{}]", graph.definition(id), self.plan.axes(id));
        list(f, "computes", node.shown(graph).map(with_axes))?;
        list(
            f,
            "selects",
            selected.map(|step| format!("{} in several rounds", graph.label(step.node))),
        )?;
        list(f, "keeps", node.keeps.iter().map(stored))?;
        list(f, "writes", written)?;
        let dispatched = node.dispatch.iter().map(|it| {
            format!(
                "{} of {} {} in {}, with {} over the network and {} on each executor",
                Count(it.tasks).of("task"),
                Count(node.configuration.task_length),
                node.axis,
                Count(it.tasks.div_ceil(node.configuration.job_tasks)).of("job"),
                Bytes(it.network_bytes),
                Bytes(it.executor_bytes)
            )
        });
        list(f, "sends", dispatched)?;
        self.takes(f, node.cost, Part::Node(node.id))
    }

    fn takes(&self, f: &mut Formatter<'_>, cost: Cost, part: Part) -> fmt::Result {
        write!(f, "  {:9} {}, {}", "takes", Seconds(cost.seconds), Bytes(cost.peak_bytes))?;
        if self.measurements.is_some() {
            write!(f, ", {} read", Bytes(cost.bytes_read))?;
        }
        writeln!(f)?;
        self.took(f, part)
    }

    fn took(&self, f: &mut Formatter<'_>, part: Part) -> fmt::Result {
        list(f, "took", self.measured(part).iter().map(Measured::to_string))
    }

    fn why(&self, f: &mut Formatter<'_>, runners_up: &[RunnerUp]) -> fmt::Result {
        writeln!(f, "\nRunners-up, each the best plan under one more constraint")?;
        for runner_up @ RunnerUp { constraint, plan, slowdown } in runners_up {
            let Some(plan) = plan else {
                writeln!(f, "  {:15} no valid plan", constraint.to_string())?;
                continue;
            };
            let seconds = Seconds(plan.cost.seconds);
            let peak = Bytes(plan.cost.peak_bytes);
            let more = 100.0 * (slowdown - 1.0);
            writeln!(f, "  {:15} {seconds} ({more:+.1}%), {peak}", constraint.to_string())?;
            list(f, "", runner_up.passes().map(|pass| format!("      {pass}")))?;
        }
        writeln!(f, "\nRejected by the validity checks")?;
        for rejection in &self.plan.search.rejections {
            writeln!(f, "  {:15} {}", rejection.check, rejection.candidates())?;
            writeln!(f, "{:18}such as {}:", "", rejection.most_promising())?;
            writeln!(f, "{:18}{}", "", rejection.reason)?;
        }
        if self.plan.search.rejections.is_empty() {
            writeln!(f, "  nothing")?;
        }
        Ok(())
    }
}

/// How much of an input a cache has, and how.
fn cached(Cache { caching, bytes, .. }: &Cache) -> String {
    let share = match caching.eighths {
        8 => "all".into(),
        eighths => format!("the first {eighths}/8"),
    };
    format!("{share} of it, {}, {} {}", caching.format, Bytes(*bytes), in_words(caching.location))
}

impl fmt::Display for Regime {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}, ", if self.is_held { "read once" } else { "read by each pass" })?;
        match self.at_once {
            1 => write!(f, "one pack at a time"),
            count => write!(f, "{count} packs at a time"),
        }
    }
}

/// Writes the first few lines, with the heading beside the first, and counts the rest.
fn list(f: &mut Formatter<'_>, heading: &str, lines: impl Iterator<Item = String>) -> fmt::Result {
    let lines = lines.collect_vec();
    for (index, line) in lines.iter().take(MOST_LINES).enumerate() {
        writeln!(f, "  {:9} {line}", if index == 0 { heading } else { "" })?;
    }
    if lines.len() > MOST_LINES {
        writeln!(f, "  {:9} and {} more", "", lines.len() - MOST_LINES)?;
    }
    Ok(())
}

impl fmt::Display for Configuration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows = Count(self.block_rows);
        let columns = Count(self.block_columns);
        write!(f, "by {}, in {} blocks of {rows} x {columns}, ", self.sweep, self.format)?;
        if self.group_slices > 1 {
            write!(f, "once for each of {} slices of the groups, ", Count(self.group_slices))?;
        }
        if self.partition_bytes > 0 {
            write!(f, "with the groups in partitions of up to {}, ", Bytes(self.partition_bytes))?;
        }
        if self.selects_at_once {
            write!(f, "with room to select at once, ")?;
        }
        match self.exec {
            Exec::Serial => write!(f, "serial"),
            Exec::Cluster => {
                write!(f, "on {} of the cluster", Count(self.threads as u64).of("core"))
            }
            Exec::Threads => write!(f, "on {}", Count(self.threads as u64).of("thread")),
        }
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.runs == 0 {
            return write!(f, "nothing, as it never ran");
        }
        write!(f, "{}", Seconds(self.seconds))?;
        if let Some(peak) = self.peak_bytes {
            write!(f, ", {}", Bytes(peak))?;
        }
        write!(f, ", {} read", Bytes(self.bytes_read))?;
        if self.runs > 1 {
            write!(f, ", in the mean of {} runs", Count(self.runs))?;
        }
        Ok(())
    }
}
