//! Makes the [`Tree`] of a plan.

use super::{
    explanation::{title, title_of_class, title_of_conversion},
    tree::{
        Operation, OperationKind, Rejected, Rewritten, RunnerUp, Storage, Sweeping, Tree, Value,
    },
    why,
};
use crate::{
    Action, Cache, Change, Configuration, Cost, Format, Forms, Location, Loop, NodeId, Plan,
    PlanNode, Staging, Stored, TensorClass, Work,
};

impl Plan {
    /// It as data. With the `forms` that it was chosen among, that has the runners-up too.
    pub fn tree(&self, forms: Option<&Forms<'_>>) -> Tree {
        let mut operations = Vec::new();
        operations.extend(self.statistics.staging.iter().map(|it| self.of_staging(it)));
        operations.extend(self.of_work(&self.work));
        if self.statistics.finishing.is_some() {
            let cost = self.finishing_cost();
            operations.push(Operation::new("Finishing", OperationKind::Finishing, cost));
        }
        let rewrite = self.graph.rewrite.map(|rewrite| Rewritten {
            description: rewrite.to_string(),
            substitutions: self.graph.substitutions.clone(),
        });
        let rejected = self.search.rejections.iter().map(|it| Rejected {
            check: it.check.clone(),
            count: it.count,
            example: sweeping(&it.example, false),
            reason: it.reason.clone(),
        });
        let others = forms.map(|forms| why::runners_up(self, forms)).unwrap_or_default();
        let runners_up = others.into_iter().map(|it| RunnerUp {
            constraint: it.constraint,
            plan: it.plan.map(|plan| plan.tree(None)),
        });
        Tree {
            inputs: self.statistics.inputs.keys().map(|&id| self.value(id)).collect(),
            rewrite,
            operations,
            cost: self.cost,
            scans: self.scans(),
            temp_disk_bytes: self.temp_disk_bytes(),
            rejected: rejected.collect(),
            runners_up: runners_up.collect(),
        }
    }

    fn value(&self, id: NodeId) -> Value {
        Value {
            name: self.graph.label(id),
            definition: self.graph.definition(id),
            kind: self.graph[id].kind,
            axes: self.axes(id),
            storage: None,
        }
    }

    fn copy(&self, id: NodeId, format: Format, location: Location, bytes: u64) -> Value {
        Value { storage: Some(Storage { format, location, bytes }), ..self.value(id) }
    }

    fn stored(&self, all: &[Stored]) -> Vec<Value> {
        let one = |&Stored { node, bytes, properties }: &Stored| {
            self.copy(node, properties.format, properties.location, bytes)
        };
        all.iter().map(one).collect()
    }

    fn cached(&self, Cache { caching, bytes, .. }: &Cache) -> Value {
        self.copy(caching.node, caching.format, caching.location, *bytes)
    }

    fn of_staging(&self, staging: &Staging) -> Operation {
        let &Staging { location, threads, .. } = staging;
        let (title, kind) = if staging.is_survey {
            ("Survey", OperationKind::Survey { threads })
        } else if self.statistics.is_of_cores() {
            ("Cores", OperationKind::Staging { location, threads })
        } else {
            ("Staging", OperationKind::Staging { location, threads })
        };
        let inputs = self.statistics.inputs.keys().map(|&id| self.value(id));
        let reads = inputs.filter(|input| staging.inputs.contains(&input.name)).collect();
        Operation { reads, ..Operation::new(title, kind, self.staging_cost()) }
    }

    fn of_work(&self, work: &[Work]) -> Vec<Operation> {
        let mut all = Vec::new();
        for work in work {
            match work {
                &Work::Node(id) => all.push(self.of_node(&self.nodes[id])),
                Work::Loop(repeat) => all.push(self.of_loop(repeat)),
                &Work::Convert(position) => all.push(self.of_conversion(position)),
                Work::Release(it) => {
                    let title = format!("Release of {}", self.graph.label(it.node));
                    all.push(Operation::new(title, OperationKind::Release, Cost::default()));
                }
                Work::Tensors(sweep) => {
                    all.extend(sweep.classes.iter().map(|it| self.of_class(it)))
                }
            }
        }
        all
    }

    fn of_node(&self, node: &PlanNode) -> Operation {
        let mut actions = node.schedule.instructions().map(|it| &it.action);
        let in_rounds =
            actions.any(|it| matches!(it, Action::Aggregate { is_in_rounds: true, .. }));
        let sweeping = sweeping(&node.configuration, in_rounds);
        let kind = match node.schedule.scans_stack() {
            true => OperationKind::Pass(sweeping),
            false => OperationKind::Step(sweeping),
        };
        Operation {
            reads: self.stored(&node.reads),
            computes: node.shown(&self.graph).map(|id| self.value(id)).collect(),
            keeps: self.stored(&node.keeps),
            writes: node.schedule.outputs().map(|id| self.value(id)).collect(),
            ..Operation::new(title(self, node.id), kind, node.cost)
        }
    }

    fn of_loop(&self, repeat: &Loop) -> Operation {
        let body = self.of_work(&repeat.body);
        let bytes_read = body.iter().map(|it| it.cost.bytes_read).fold(0, u64::saturating_add);
        let cost = Cost {
            seconds: repeat.steady_seconds * repeat.iterations as f64,
            peak_bytes: body.iter().map(|it| it.cost.peak_bytes).max().unwrap_or(0),
            bytes_read: bytes_read.saturating_mul(repeat.iterations),
        };
        let kind = OperationKind::Loop {
            iterations: (!repeat.is_estimate).then_some(repeat.iterations),
            priced_iterations: repeat.iterations,
        };
        Operation {
            keeps: self.stored(&repeat.carries),
            body,
            ..Operation::new("Loop", kind, cost)
        }
    }

    fn of_conversion(&self, position: usize) -> Operation {
        let conversion = &self.conversions[position];
        let mut share = 1.0;
        let keeps = match &conversion.change {
            Change::Cache(cache) => {
                share = f64::from(cache.caching.eighths) / 8.0;
                self.cached(cache)
            }
            Change::ClusterCopy(copy) => {
                self.copy(copy.nodes[0], Format::Dense, Location::Cluster, copy.bytes)
            }
            &Change::Move { node, bytes, to } => self.copy(node, Format::Dense, to, bytes),
        };
        let title = title_of_conversion(self, position);
        let copy = Operation::new(title, OperationKind::Copy { share }, conversion.cost);
        Operation { keeps: vec![keeps], ..copy }
    }

    fn of_class(&self, class: &TensorClass) -> Operation {
        let kind =
            OperationKind::ByTensors { packs: class.packs.len(), at_once: class.regime.at_once };
        Operation {
            keeps: class.held.iter().map(|it| self.cached(it)).collect(),
            body: self.of_work(&class.body),
            ..Operation::new(title_of_class(class), kind, class.cost)
        }
    }
}

fn sweeping(configuration: &Configuration, selects_in_rounds: bool) -> Sweeping {
    Sweeping {
        sweep: configuration.sweep,
        format: configuration.format,
        block_rows: configuration.block_rows,
        block_columns: configuration.block_columns,
        exec: configuration.exec,
        threads: configuration.threads,
        group_slices: configuration.group_slices,
        is_partitioned: configuration.partition_bytes > 0,
        selects_in_rounds,
    }
}
