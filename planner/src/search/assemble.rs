//! Turns the work that the search chose into a [`Plan`].

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    model::{PassProfile, Variant, buffers, cluster::supplied, footprint::Footprint},
    moves::{Choice, LogicalLoop, LogicalPass, Space},
    physical::{ClassPlan, Physical, Priced, Rank, ScopePlan, iteration_seconds},
    placement::{Placement, Prefix, Supply},
    reading::ROUND_BYTES,
    state::Decision,
};
use crate::{
    Axis, Caching, ClusterCopy, Configuration, Conversion, Cost, Densifying, Dispatch, Exec,
    Format, Kind, Location, Loop, NodeId, Op, Plan, PlanNode, Properties, Search, Stored,
    TensorClass, TensorSweep, Work,
    pins::{Pin, PinnedChoice, PinnedClass, PinnedPass},
};

struct Assembler<'s> {
    /// That of the move which is being assembled.
    placement: Placement<'s>,
    nodes: Vec<PlanNode>,
    conversions: Vec<Conversion>,
    /// The plan node that made each kept value.
    makers: BTreeMap<NodeId, usize>,
    /// The seconds of the conversions since the last pass or loop.
    converting: f64,
    /// The peak of a sweep by tensors, and what it reads to hold its packs.
    of_classes: Cost,
}

/// The loops around some work.
#[derive(Clone, Copy)]
struct Surroundings {
    /// How often the work is expected to run.
    runs: f64,
    /// What they hold.
    outside_bytes: u64,
}

/// The work of one scope.
#[derive(Default)]
struct Assembled {
    work: Vec<Work>,
    pins: Vec<Pin>,
}

pub(super) fn plan(placement: Placement<'_>, chosen: &[Physical]) -> Plan {
    let problem = placement.topology.problem;
    let mut assembler = Assembler {
        placement,
        nodes: Vec::new(),
        conversions: Vec::new(),
        makers: BTreeMap::new(),
        converting: 0.0,
        of_classes: Cost::default(),
    };
    let Assembled { work, pins } =
        assembler.scope(chosen, Surroundings { runs: 1.0, outside_bytes: 0 });
    let cost = Cost {
        seconds: Rank::default().then(chosen).seconds.0 + placement.fixed_seconds(),
        peak_bytes: assembler.peak_bytes(),
        bytes_read: assembler.bytes_read(),
    };
    let is_sparse = |node: &PlanNode| node.configuration.format == Format::Sparse;
    let has_sparse_copy =
        |pin: &Pin| matches!(&pin.choice, PinnedChoice::Copy(it) if it[0].format == Format::Sparse);
    let uses_sparse = assembler.nodes.iter().any(is_sparse) || pins.iter().any(has_sparse_copy);
    Plan {
        graph: problem.graph.clone(),
        statistics: problem.statistics.clone(),
        budget: placement.budget,
        profile: problem.machine.name().into(),
        constraints: placement.constraints.clone(),
        pins,
        sparse: if uses_sparse { placement.offers.sparse } else { None },
        staging_seconds: placement.staging_seconds(),
        finishing_seconds: placement.finishing_seconds(),
        conversions: assembler.conversions,
        cluster: problem.cluster,
        nodes: assembler.nodes,
        work,
        cost,
        search: Search::default(),
    }
}

impl Assembler<'_> {
    fn peak_bytes(&self) -> u64 {
        let Placement { topology, budget, .. } = self.placement;
        let beside_passes = topology.problem.statistics.peak_beside_passes();
        let costs =
            self.nodes.iter().map(|it| it.cost).chain(self.conversions.iter().map(|it| it.cost));
        let peak = costs.map(|cost| cost.peak_bytes).chain(beside_passes).max();
        peak.map(|peak| peak.max(self.of_classes.peak_bytes)).unwrap_or(
            budget
                .min(topology.resident_kib.saturating_mul(1024).saturating_add(ROUND_BYTES as u64)),
        )
    }

    fn bytes_read(&self) -> u64 {
        let statistics = &self.placement.topology.problem.statistics;
        let of_copies = statistics
            .staging
            .iter()
            .map(|staging| staging.source.bytes)
            .chain(statistics.finishing.iter().map(|finishing| finishing.bytes_read))
            .chain(self.conversions.iter().map(|it| it.cost.bytes_read));
        of_copies
            .chain([self.of_classes.bytes_read])
            .fold(bytes_read_by(&self.nodes), u64::saturating_add)
    }

    fn scope(&mut self, chosen: &[Physical], around: Surroundings) -> Assembled {
        let mut all = Assembled::default();
        for of_move in chosen.chunk_by(|_, next| !matches!(next, Physical::Decided(_))) {
            let [Physical::Decided(decision), work @ ..] = of_move else {
                unreachable!("each move begins with its decision")
            };
            let pin = self.of_move(decision, work, around, &mut all.work);
            all.pins.push(pin);
        }
        all
    }

    /// Adds the work of one move to `all`.
    fn of_move(
        &mut self,
        decision: &Decision,
        work: &[Physical],
        around: Surroundings,
        all: &mut Vec<Work>,
    ) -> Pin {
        let offers = self.placement.offers;
        let method = decision.method;
        let mut choice = match decision.choice {
            Choice::Copy(offer) => PinnedChoice::Copy(offers[offer].cachings.clone()),
            _ => PinnedChoice::Steps,
        };
        for physical in work {
            self.placement.method = method;
            all.push(match (physical, &decision.choice) {
                (&Physical::Release(caching), _) => Work::Release(caching),
                (Physical::Convert(conversion), _) => {
                    Work::Convert(self.conversion(conversion, around))
                }
                (Physical::Pass { logical, priced }, _) => {
                    if logical.schedule.scans_stack() {
                        choice = PinnedChoice::Pass(pinned_pass(logical, &priced.configuration));
                        self.converting = 0.0;
                    }
                    Work::Node(self.node(logical, priced, around))
                }
                (
                    Physical::Loop { logical, beside_kib, body, .. },
                    Choice::Loop { node, recomputes },
                ) => {
                    let outside_bytes = around.outside_bytes + beside_kib * 1024;
                    let (repeat, body) =
                        self.repeat(logical, body, Surroundings { outside_bytes, ..around });
                    choice =
                        PinnedChoice::Loop { node: *node, recomputes: recomputes.clone(), body };
                    Work::Loop(Loop { recomputes: recomputes.clone(), ..repeat })
                }
                (Physical::Tensors { logical, beside_bytes, plan }, _) => {
                    let classes = plan.classes.iter().enumerate();
                    let (classes, pinned) =
                        classes.map(|(id, it)| self.class(id, it, *beside_bytes)).unzip();
                    choice =
                        PinnedChoice::Tensors { pack_columns: plan.pack_columns, classes: pinned };
                    Work::Tensors(TensorSweep { classes, releases: logical.releases.clone() })
                }
                (Physical::Decided(_) | Physical::Loop { .. }, _) => {
                    unreachable!("it is of another move")
                }
            });
        }
        Pin {
            choice,
            releases: offers.cachings(decision.releases),
            reads: offers.cachings(method.reads),
            spills_from: method.spills_from,
            selects_in_rounds: method.selects_in_rounds,
            reads_in_place: method.reads_in_place,
        }
    }

    fn class(
        &mut self,
        id: usize,
        class: &ClassPlan,
        beside_bytes: u64,
    ) -> (TensorClass, PinnedClass) {
        let ClassPlan { problem, size, body, packs, runs, cost } = class;
        let first_node = self.nodes.len();
        let Assembled { work, pins } = problem.with_space(|space, _| {
            let mut of_pack = Assembler {
                placement: space.placement,
                nodes: std::mem::take(&mut self.nodes),
                conversions: std::mem::take(&mut self.conversions),
                makers: self.makers.clone(),
                converting: 0.0,
                of_classes: Cost::default(),
            };
            let assembled =
                of_pack.scope(&body.work, Surroundings { runs: *runs, outside_bytes: 0 });
            self.nodes = of_pack.nodes;
            self.conversions = of_pack.conversions;
            assembled
        });
        let peak_bytes = cost.peak_bytes + beside_bytes;
        self.of_classes.peak_bytes = self.of_classes.peak_bytes.max(peak_bytes);
        self.of_classes.bytes_read += cost.bytes_read;
        let bytes_read = cost.bytes_read + bytes_read_by(&self.nodes[first_node..]);
        let cost = Cost { seconds: cost.seconds, peak_bytes, bytes_read };
        let regime = problem.regime;
        (
            TensorClass {
                id,
                packs: packs.clone(),
                regime,
                held: problem.held(),
                body: work,
                cost,
            },
            PinnedClass {
                band: size.band,
                regime,
                columns: size.columns,
                tensors: size.tensors,
                body: pins,
            },
        )
    }

    /// Returns its position.
    fn conversion(&mut self, conversion: &Conversion, around: Surroundings) -> usize {
        let mut conversion = conversion.clone();
        conversion.cost.peak_bytes += around.outside_bytes;
        self.converting += conversion.cost.seconds;
        self.conversions.push(conversion);
        self.conversions.len() - 1
    }

    /// A loop, and the pins of its body.
    fn repeat(
        &mut self,
        logical: &LogicalLoop,
        body: &ScopePlan,
        around: Surroundings,
    ) -> (Loop, Vec<Pin>) {
        let placement = self.placement;
        let iterations = placement.topology.iterations[&logical.node];
        let converting = std::mem::take(&mut self.converting);
        let inside = Surroundings { runs: around.runs * iterations.count as f64, ..around };
        let Assembled { work, pins } = self.scope(&body.work, inside);
        let space = Space::of_program(placement).inside(logical.node, 0);
        let steady_seconds = iteration_seconds(&space, logical.node, body.rank.seconds.0);
        let carried = space.members.iter().filter(|&&id| matches!(space.graph[id].op, Op::Next(_)));
        let repeat = Loop {
            node: logical.node,
            body: work,
            iterations: iterations.count,
            is_estimate: iterations.is_estimate,
            carries: carried.map(|&id| placement.stored_copy(id)).collect(),
            releases: logical.releases.clone(),
            recomputes: Vec::new(),
            first_seconds: steady_seconds + converting,
            steady_seconds,
        };
        (repeat, pins)
    }

    fn node(&mut self, pass: &LogicalPass, priced: &Priced, around: Surroundings) -> usize {
        let placement = self.placement;
        let space = Space::of_program(placement);
        let configuration = priced.configuration;
        let profile = match space.problem.cluster {
            Some(cluster) if configuration.exec == Exec::Cluster => {
                PassProfile::on_cluster(&space, pass, cluster)
            }
            _ => PassProfile::of(&space, pass, Prefix::AsNothing, Variant::of(&configuration)),
        };
        let mut cached = Vec::new();
        let mut reads = Vec::new();
        for &id in &pass.schedule.reads {
            reads.push(self.read(id, &configuration, &mut cached));
        }
        for &id in &pass.schedule.holds {
            let cache = placement.cached(id, Format::Dense, Prefix::AsNothing);
            cached.extend(cache.map(|cache| cache.caching));
            reads.push(placement.stored(id, placement.storage_of_hold(id)));
        }
        let id = self.nodes.len();
        self.nodes.push(PlanNode {
            id,
            children: self.children(pass),
            domain: pass.domain,
            axis: pass.axis,
            targets: pass.targets.clone(),
            computes: pass.computes.clone(),
            configuration,
            densifies: reads
                .iter()
                .filter_map(|read| self.densifying(read, &configuration))
                .collect(),
            reads,
            keeps: pass.keeps.iter().map(|&id| placement.stored_copy(id)).collect(),
            releases: pass.releases.clone(),
            schedule: pass.schedule.clone(),
            buffers: buffers::list(&profile, &configuration),
            cached,
            dispatch: dispatch(&space, pass, &profile, &configuration),
            cost: priced.moved(0, around.outside_bytes).cost,
            runs: around.runs,
            sweeps: profile.sweeps(),
            partitioned_bytes: profile.partitioned.as_ref().map_or(0, |it| it.spilled_bytes as u64),
        });
        self.makers.extend(pass.keeps.iter().map(|&kept| (kept, id)));
        self.makers.retain(|kept, _| !pass.releases.contains(kept));
        id
    }

    /// The copy from which a node reads a value. If some of it is in a cache, that is added to `cached`.
    fn read(&self, id: NodeId, configuration: &Configuration, cached: &mut Vec<Caching>) -> Stored {
        let placement = self.placement;
        if configuration.exec == Exec::Cluster {
            match (placement.supply(id), placement.cluster_copy()) {
                (Supply::Copy, Some(copy)) => return self.read_on_cluster(id, copy),
                (Supply::Files, _) => return placement.stored(id, placement.source(id)),
                _ => {}
            }
        }
        let is_stack = placement.topology.graph[id].kind == Kind::Stack;
        let format = if is_stack { configuration.format } else { Format::Dense };
        if let Some(cache) = placement.cached(id, format, Prefix::AsEverything) {
            cached.push(cache.caching);
        }
        let Some(cache) = placement.cached(id, format, Prefix::AsNothing) else {
            return placement.stored(id, placement.storage(id, Prefix::AsNothing));
        };
        let properties =
            Properties { block: cache.values, format, location: cache.caching.location };
        Stored { node: id, bytes: cache.bytes, properties }
    }

    fn densifying(&self, read: &Stored, configuration: &Configuration) -> Option<Densifying> {
        let topology = self.placement.topology;
        let factored = topology.input(read.node)?.factored?;
        let machine = &topology.problem.machine;
        let rows = topology.rows(read.node) as f64;
        let columns = topology.columns(read.node);
        let stretches = rows * columns.div_ceil(configuration.block_columns) as f64;
        let seconds = factored.seconds(machine, rows * columns as f64, stretches)
            / machine.speedup(configuration.threads as f64);
        (read.properties.format == Format::LowRank)
            .then_some(Densifying { node: read.node, seconds })
    }

    fn read_on_cluster(&self, id: NodeId, copy: &ClusterCopy) -> Stored {
        let placement = self.placement;
        let rows = placement.topology.rows(id);
        let columns = placement.topology.columns(id);
        let block = match copy.axis {
            Axis::Rows => copy.length.min(rows) * columns,
            Axis::Columns => copy.length.min(columns) * rows,
        };
        let properties = Properties { block, format: Format::Dense, location: Location::Cluster };
        Stored { properties, ..placement.stored(id, placement.source(id)) }
    }

    /// The plan nodes whose results a pass reads.
    fn children(&self, pass: &LogicalPass) -> Vec<usize> {
        let graph = self.placement.topology.graph;
        let operands = pass.schedule.instructions().flat_map(|instruction| &instruction.operands);
        let mut needed = operands.map(|operand| operand.node).collect_vec();
        let mut next = 0;
        while let Some(&node) = needed.get(next) {
            let behind = match graph[node].op {
                _ if self.makers.contains_key(&node) => Vec::new(),
                Op::Carried(slot) | Op::Exit(slot) => {
                    graph.ids().filter(|&it| graph[it].op.slot() == Some(slot)).collect()
                }
                // A scalar is made from the aggregates of earlier nodes, by no node of its own.
                _ if graph[node].kind == Kind::Scalar => graph.operands(node).collect(),
                _ => Vec::new(),
            };
            let unseen = behind.into_iter().filter(|id| !needed.contains(id)).collect_vec();
            needed.extend(unseen);
            next += 1;
        }
        needed.iter().filter_map(|node| self.makers.get(node)).copied().sorted().dedup().collect()
    }
}

fn bytes_read_by(nodes: &[PlanNode]) -> u64 {
    nodes.iter().map(|node| node.cost.bytes_read as f64 * node.runs).sum::<f64>() as u64
}

fn pinned_pass(pass: &LogicalPass, configuration: &Configuration) -> PinnedPass {
    PinnedPass {
        axis: pass.axis,
        targets: pass.targets.clone(),
        sweep: configuration.sweep,
        format: configuration.format,
        block: [configuration.block_rows, configuration.block_columns],
        exec: configuration.exec,
        threads: if configuration.exec == Exec::Cluster { 0 } else { configuration.threads },
        task_length: (configuration.exec == Exec::Cluster).then_some(configuration.task_length),
        group_slices: configuration.group_slices,
        partition_bytes: configuration.partition_bytes,
        selects_at_once: configuration.selects_at_once,
    }
}

fn dispatch(
    space: &Space<'_>,
    pass: &LogicalPass,
    profile: &PassProfile,
    configuration: &Configuration,
) -> Option<Dispatch> {
    let cluster = profile.cluster.as_ref()?;
    Some(Dispatch {
        sent: supplied(space, pass, Supply::Driver),
        copied: supplied(space, pass, Supply::Copy),
        tasks: profile.region.pieces(configuration.task_length),
        network_bytes: cluster.network_bytes(&profile.region, configuration) as u64,
        executor_bytes: Footprint::of(profile, configuration).executor as u64,
    })
}
