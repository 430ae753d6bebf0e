//! Problems without data, written by hand or drawn from a seed.

use aggplan_planner::{
    AggregateInfo, Binding, Bindings, Catalog, ClusterProfile, Constraints, Extent, Factored,
    Format, Forms, Graph, InputStatistics, Kind, Location, Machine, Op, Order, OutputStatistics,
    Plan, Problem, ReducerInfo, Refusal, Sequence, Staging, Statistics, TensorShape,
    language::Program,
};
use fastrand::Rng;

pub fn problem(body: &str, rows: u64, columns: u64, location: Location) -> Problem {
    model_problem(body, rows, &[columns], location)
}

/// A problem whose rows have tensors of these sizes.
pub fn model_problem(body: &str, rows: u64, sizes: &[u64], location: Location) -> Problem {
    let columns = sizes.iter().sum();
    let tensors = sizes
        .iter()
        .enumerate()
        .map(|(at, &size)| TensorShape { name: format!("t{at}"), shape: vec![size as usize] })
        .collect();
    let program = Program::parse(&format!(
        "input X: stack\ninput w: per_row\ninput b: per_column\nparam q: list\n{body}"
    ))
    .unwrap();
    let (inputs, outputs) = (vec![Binding::Data; 3], vec![true; program.outputs().len()]);
    let lists = [(0, vec![0.1, 0.5, 0.9])].into();
    let graph = program
        .bind(&Bindings { inputs, outputs, rows, columns, tensors, lists, ..Bindings::default() })
        .unwrap()
        .0;
    let input = InputStatistics {
        summary: String::new(),
        shape: String::new(),
        density: None,
        sequence: None,
        factored: None,
        location,
        is_shared: location == Location::Disk,
        order: Order::AdjacentRows,
        value_bytes: vec![4],
        breaks: 0,
        is_converted: false,
        reopened: 0.0,
        access: None,
    };
    described(graph, rows, sizes, &input)
}

fn described(graph: Graph, rows: u64, sizes: &[u64], input: &InputStatistics) -> Problem {
    let columns = sizes.iter().sum();
    let mut statistics = Statistics {
        computed: Extent { rows, bands: vec![columns], tensors: sizes.into() },
        ..Statistics::default()
    };
    let mut catalog = Catalog::default();
    for id in graph.ids() {
        let kind = graph[id].kind;
        match &graph[id].op {
            Op::Input(_) => {
                let density = input.density.filter(|_| kind == Kind::Stack);
                statistics.inputs.insert(id, InputStatistics { density, ..input.clone() });
            }
            Op::Output(_) => {
                let bytes = 4
                    * if kind.has_rows() { rows } else { 1 }
                    * if kind.has_columns() { columns } else { 1 }
                    * graph[id].breadth();
                statistics.outputs.insert(
                    id,
                    OutputStatistics { summary: String::new(), bytes, files: 1, is_spooled: false },
                );
            }
            Op::AcrossRows { .. } if graph.weight_matrix(id).is_some() => {
                let weights = graph.results(id).unwrap();
                let info = AggregateInfo {
                    column_bytes: 8 * weights,
                    operations: 0.4 * weights as f64,
                    takes_factors: false,
                    folds_at_once: false,
                    ..info(false, rows)
                };
                catalog.aggregates.insert(id, vec![info]);
            }
            Op::AcrossRows { uri, is_grouped, .. } => {
                let info = AggregateInfo {
                    holds_groups: *is_grouped && uri.ends_with("sum"),
                    sparse_bytes: if uri.ends_with("variance") { 8 } else { 0 },
                    ..info(uri.ends_with("median") || uri.ends_with("quantile"), rows)
                };
                catalog.aggregates.insert(id, vec![info]);
            }
            Op::AcrossExtra { .. } => _ = catalog.aggregates.insert(id, vec![info(true, 16)]),
            Op::WithinRows(reduction) => {
                let partners = graph[id].op.is_pairwise().then(|| graph[id].breadth());
                catalog.reducers.insert(id, reducer_info(reduction.name == "kth", partners));
            }
            _ => {}
        }
    }
    let (machine, constraints) = (Machine::default().with_files(0), Constraints::default());
    Problem {
        graph,
        statistics,
        catalog,
        machine,
        budget: 1 << 30,
        threads: 2,
        cluster: None,
        constraints,
    }
}

fn reducer_info(selects: bool, partners: Option<u64>) -> ReducerInfo {
    let partner_bytes = 8 * partners.unwrap_or(0);
    let operations = partners.map_or(1.5, |count| 0.5 * count as f64);
    ReducerInfo {
        mergeable: !selects,
        columns_at_once: if selects { 480_000 } else { u64::MAX },
        bytes_at_once: if selects { 0.5 } else { 0.0 },
        takes_sparse: !selects,
        lanes: if selects || partners.is_some() { 1 } else { 16 },
        operations_by_rows: operations,
        operations_by_columns: 0.75 * operations,
        starting_operations: 80.0,
        ending_operations: 10.0,
        row_bytes: if selects { 1 << 18 } else { partner_bytes.max(160) },
        folded_bytes: partner_bytes.max(128),
        partial_bytes: partner_bytes.max(32),
        partner_bytes,
        result_bytes: 8,
    }
}

fn info(sorts: bool, rows: u64) -> AggregateInfo {
    let info = AggregateInfo {
        mergeable: !sorts,
        fixed_bytes: 100,
        column_bytes: if sorts { 8 * rows } else { 8 },
        scratch_bytes: 0,
        result_bytes: 8,
        reads_tiles_in_place: sorts,
        operations: if sorts { 8.0 } else { 1.0 },
        takes_sparse: !sorts,
        sparse_bytes: 0,
        holds_groups: false,
        is_masked: false,
        takes_factors: !sorts,
        folds_at_once: !sorts,
        is_host_only: false,
        rounds: 1,
        in_rounds: None,
    };
    let in_rounds = AggregateInfo {
        column_bytes: 40_000,
        reads_tiles_in_place: false,
        rounds: 3,
        ..info.clone()
    };
    AggregateInfo { in_rounds: (sorts && rows > 4096).then(|| in_rounds.into()), ..info }
}

/// The same problem after a staging of its inputs that are read in order.
fn staged(problem: &Problem, source: Sequence, location: Location) -> Problem {
    let (mut staged, extent) = (problem.clone(), &problem.statistics.computed);
    let bytes = 4 * extent.rows * extent.columns();
    for input in staged.statistics.inputs.values_mut().filter(|input| input.sequence.is_some()) {
        (input.sequence, input.location) = (None, location);
    }
    staged.statistics.resident_bytes = if location == Location::Memory { bytes } else { 0 };
    staged.statistics.staging = Some(Staging {
        source,
        inputs: Vec::new(),
        is_survey: false,
        numbering: 0.0,
        location,
        bytes,
        threads: 1,
        peak_bytes: 0,
        is_done: false,
    });
    staged
}

/// Calls `work` with a problem and its stagings, or its first rewritten form if it has one that is small enough for brute force.
pub fn with_forms<T>(problem: &Problem, work: impl FnOnce(Forms<'_>) -> T) -> T {
    if let Some(source) = problem.statistics.inputs.values().find_map(|input| input.sequence) {
        return work(Forms::new(
            problem,
            &[Location::Memory, Location::Disk].map(|it| staged(problem, source, it)),
        ));
    }
    let (extent, mut inputs) = (&problem.statistics.computed, problem.statistics.inputs.iter());
    let stack = inputs.find(|&(&id, _)| problem.graph[id].kind == Kind::Stack);
    let rewritten = stack.and_then(|(&node, input)| {
        let (rows, columns) = (extent.rows, extent.columns());
        let subject = aggplan_planner::Subject { node, rows, columns, is_of_floats: true };
        let Problem { graph, statistics, catalog, .. } = described(
            problem.graph.rewritten(subject).next()?,
            extent.rows,
            &extent.tensors,
            input,
        );
        Some(Problem { graph, statistics, catalog, ..problem.clone() })
    });
    let is_small = |Problem { graph, .. }: &Problem| {
        let scans = |id| graph.operands(id).take(1).any(|values| graph[values].kind == Kind::Stack);
        graph.ids().filter(|&id| graph[id].op.is_aggregate() && scans(id)).count() <= 6
    };
    work(Forms::new(problem, &rewritten.filter(is_small)))
}

pub fn optimize(problem: &Problem) -> Result<Plan, Refusal> {
    with_forms(problem, |forms| forms.optimize())
}

/// Some aggregates, each of an earlier one. Each is added to `values`.
fn aggregates(random: &mut Rng, count: usize, values: &mut Vec<(String, Kind)>) -> String {
    let line = |_| {
        let (operand, kind) = values[random.usize(values.len() - 2..values.len())].clone();
        let (expression, kind) = match (random.u8(..7), kind) {
            (0, Kind::PerRow) => (format!("sum({operand})"), Kind::Scalar),
            (0, Kind::PerColumn) => (format!("row_max({operand})"), Kind::Scalar),
            (1, Kind::PerRow) => (format!("max(quantile(X + {operand}, q))"), Kind::PerColumn),
            (1, _) => (format!("median(X + {operand})"), Kind::PerColumn),
            (2, _) => (format!("row_norm(X - {operand})"), Kind::PerRow),
            (3 | 4, Kind::PerColumn) => (format!("dot(X, {operand})"), Kind::PerRow),
            (5, Kind::PerColumn) => (format!("variance(X * {operand})"), Kind::PerColumn),
            _ => (format!("mean(X * {operand})"), Kind::PerColumn),
        };
        values.push((format!("v{}", values.len()), kind));
        format!("v{} = {expression}\n", values.len() - 1)
    };
    (0..count).map(line).collect()
}

fn random_program(random: &mut Rng) -> String {
    let mut values = vec![("w".to_owned(), Kind::PerRow), ("b".to_owned(), Kind::PerColumn)];
    let (has_loop, mut body) = (random.bool(), String::new());
    if has_loop {
        let before = random.usize(..2);
        body += &aggregates(random, before, &mut values);
        let (carried, count) =
            (values[random.usize(..values.len())].clone(), [0, 1, 3, 30, 500][random.usize(..5)]);
        values.extend([carried.clone(), carried.clone()]);
        let inside = aggregates(random, 2, &mut values);
        let (z, step) = (&carried.0, values.iter().rfind(|(_, kind)| *kind == carried.1).unwrap());
        let repeat = format!("repeat {count} {{\n{inside}{z} = 0.5 * {z} + {}\n}}\n", step.0);
        body += &if random.u8(..5) == 0 {
            format!("repeat 4 {{\n{repeat}{z} = {z} * 2\n}}\n")
        } else {
            repeat
        };
        values.truncate(values.len() - if count == 0 { 2 } else { random.usize(1..3) });
    }
    let after = if has_loop { random.usize(..2) } else { random.usize(2..=3) };
    body += &aggregates(random, after, &mut values);
    body += &format!(
        "output a = {} + {}\n",
        values[values.len() - 1].0,
        values[random.usize(..values.len())].0
    );
    body + if !has_loop && random.bool() { "output c = v2" } else { "" }
}

/// Two loops, of which one has invariants that follow from the inputs.
fn random_loops(random: &mut Rng) -> String {
    let mut count = || [2, 30, 500][random.usize(..3)];
    let first = count();
    let second = count();
    let step = ["mean(X * dot(X, z))", "median(X - z)"][random.usize(..2)];
    format!(
        "z = b\nrepeat {first} {{ z = mean(X * dot(X, z)) * (b * 3 + 1) }}\n\
         repeat {second} {{ z = {step} + sum(w * w * z) }}\noutput a = z"
    )
}

/// Work within tensors, perhaps after some across them.
fn random_merge(random: &mut Rng) -> String {
    let start = ["b", "mean(X)", "mean(X / row_norm(X - b))"][random.usize(..3)];
    let rest = [
        "z = sum(X * tensor_dot(X, z)) / tensor_norm(z)",
        "z = mean((X - z) * (X >= tensor_kth(X - z, 1)), weights = w)",
        "repeat 9 { z = mean(X / tensor_norm(X - z)) }",
        "repeat 9 { z = mean(X * z) } until tensor_norm(z) < 1",
    ];
    format!("z = {start}\n{}\noutput a = z", rest[random.usize(..rest.len())])
}

/// One that multiplies matrices.
pub fn random_product_problem(random: &mut Rng) -> (String, Problem) {
    let groups = "H = random(zeros(X, 8))\nW = random(w + index(H))";
    let bodies = [
        "output a = median(mean(X, weights = sigmoid(dot(X, H))))",
        "output a = solve(crossprod(X), crossprod(X, w))",
        "output a = eigenvectors(crossprod(X - b), 3)",
        "output a = mean(product(sqdist(X, X) < 1, X))",
        "output a = transpose(sum(X, weights = dot(X, transpose(X))))",
        "output a = histogram(X, 9, 0, 1) + median(X, weights = w)",
        "repeat 30 { H = orthonormalize(sum(X, weights = dot(X, H))) }\noutput a = H",
        "repeat 30 { W = dot(X, sum(X, weights = W)) }\noutput a = W",
        "repeat 30 { H = H * sum(X, weights = W) / sum(product(W, H), weights = W) }\noutput a = H",
        "z = w\nrepeat 30 { z = as_rows(sum(X * z)) }\noutput a = z",
    ];
    let body = format!("{groups}\n{}", bodies[random.usize(..bodies.len())]);
    let shapes = [(2000, 2000), (300, 4000), (2_000_000, 20)];
    let (rows, columns) = shapes[if body.contains("as_rows") { 0 } else { random.usize(..3) }];
    let mut problem =
        problem(&body, rows, columns, [Location::Disk, Location::Memory][random.usize(..2)]);
    let density = [None, Some(0.01)][random.usize(..2)];
    for (&id, input) in &mut problem.statistics.inputs {
        input.density = density.filter(|_| problem.graph[id].kind == Kind::Stack);
    }
    problem.budget = (8 + random.u64(..8)) << random.u32(17..28);
    problem.threads = random.usize(1..6);
    (body, problem)
}

pub fn random_problem(random: &mut Rng) -> (String, Problem) {
    let family = random.u8(..8);
    let mut body = match family {
        0 => random_loops(random),
        1 => random_merge(random),
        _ => random_program(random),
    };
    if random.u8(..6) == 0 {
        let (function, groups) =
            (["sum", "mean"][random.usize(..2)], [200, 3000][random.usize(..2)]);
        body += &format!("\noutput g = {function}(X, by = w, groups = {groups})");
    }
    let shapes = [(8, 3_000_000), (300, 20_000), (2_000_000, 20), (5000, 5000), (300_000, 300_000)];
    let (rows, columns) = shapes[random.usize(..shapes.len())];
    let sizes = match family {
        1 => [vec![columns / 2], vec![columns / 20; 10]].concat(),
        _ => vec![columns],
    };
    let mut problem = model_problem(
        &body,
        rows,
        &sizes,
        [Location::Disk, Location::Disk, Location::Memory][random.usize(..3)],
    );
    let (density, reopened) =
        ([None, Some(0.01), Some(0.3)][random.usize(..3)], [0.0, 0.0, 0.0, 0.9][random.usize(..4)]);
    for (&id, input) in &mut problem.statistics.inputs {
        (input.density, input.reopened) =
            (density.filter(|_| problem.graph[id].kind == Kind::Stack), reopened);
    }
    if random.u8(..4) == 0 {
        let (bytes, is_once) = (10 * rows * columns, random.bool());
        let splits =
            (!is_once && rows % 2 == 0).then_some(aggplan_planner::Splits { count: 40, files: 4 });
        let source = Sequence {
            format: Format::Text,
            bytes,
            operations: bytes as f64 * [0.1, 25.0][random.usize(..2)],
            is_once,
            is_counted: splits.is_some(),
            splits,
            batch_rows: 1000,
            most_threads: 8,
            working_bytes: [20_000, 50_000],
        };
        for (_, input) in
            problem.statistics.inputs.iter_mut().filter(|it| problem.graph[*it.0].kind.has_rows())
        {
            (input.sequence, input.density, input.location, input.is_shared) =
                (Some(source), None, Location::Memory, splits.is_some());
        }
    } else if let Some(input) = problem
        .statistics
        .inputs
        .values_mut()
        .find(|it| it.density.is_some() && rows > columns && random.bool())
    {
        (input.order, input.is_converted, input.is_shared) =
            (Order::SparseRows(columns / 2), true, false);
    }
    problem.budget = (8 + random.u64(..8)) << random.u32(13..26);
    problem.threads = random.usize(1..6);
    problem.machine.disk_bandwidth = [1e8, 2e9, 4e10][random.usize(..3)];
    problem.machine.operations_per_second *= [0.1, 1.0, 10.0][random.usize(..3)];
    let constraints = [
        "sweep=rows",
        "sweep=columns",
        "sweep=panels",
        "sweep=tensors",
        "exec=serial",
        "share=off",
        "cache=none",
        "block=5000",
        "rewrite=off",
    ];
    if let Some(constraint) = constraints.get(random.usize(..20)) {
        problem.constraints.set(constraint.parse().unwrap());
    }
    // Two loops with a cluster have too many plans for brute force.
    if random.u8(..3) == 0 && family != 0 {
        let mut cluster = ClusterProfile::new([2, 7, 100][random.usize(..3)], random.u32(1..4));
        cluster.job_seconds = [1e-4, 0.01, 0.5][random.usize(..3)];
        cluster.task_seconds = cluster.job_seconds / 10.0;
        cluster.copy_bandwidth = [5e8, 1e10][random.usize(..2)];
        cluster.network_bandwidth = [1e8, 1e10][random.usize(..2)];
        problem.cluster = Some(cluster);
        // Slow files, and passes that must leave, are what a copy on the cluster is for.
        if random.bool() {
            problem.machine.disk_bandwidth = 1e7;
        }
        if body.contains("repeat")
            && problem.statistics.inputs.values().all(|it| it.is_shared)
            && random.bool()
        {
            problem.constraints.set("exec=cluster".parse().unwrap());
            (problem.budget, problem.machine.disk_bandwidth) = (problem.budget.max(256 << 20), 1e7);
        }
    }
    (body, problem)
}

/// A job whose stack is stored as factors, and the same on its cores if that is valid.
pub fn random_adapter_problem(random: &mut Rng) -> (String, Problem, Option<Problem>) {
    let bodies = [
        "output a = mean(X, weights = w)",
        "output a = b + mean((X - b) / row_norm(X - b))",
        "z = b\nrepeat 9 { z = mean(X, weights = 1 / row_norm(X - z)) }\noutput a = z",
        "output a = median(X)",
        "output a = mean(X * (abs(X) > row_norm(X)))",
    ];
    let body = bodies[random.usize(..bodies.len())];
    let rows = [4, 30][random.usize(..2)];
    let rank = [2, 16][random.usize(..2)];
    let side = [300, 3000][random.usize(..2)];
    let budget = 1 << random.u32(18..32);
    let threads = random.usize(1..5);
    let of_side = |side: u64| {
        let mut problem = problem(body, rows, side * side, Location::Disk);
        for (_, input) in problem
            .statistics
            .inputs
            .iter_mut()
            .filter(|it| problem.graph[*it.0].kind == Kind::Stack)
        {
            let right_values = (rank * side) as f64;
            let stored_share = (2 * rank) as f64 / side as f64;
            input.factored = Some(Factored { rank: rank as f64, right_values, stored_share });
            input.is_converted = true;
        }
        Problem { budget, threads, ..problem }
    };
    let dense = of_side(side);
    let mut cores = of_side(side.min(rows * rank));
    let source = Sequence {
        format: Format::LowRank,
        bytes: 8 * rows * rank * side,
        operations: (side * (rows * rank).pow(2)) as f64,
        is_once: false,
        is_counted: true,
        splits: None,
        batch_rows: rows,
        most_threads: 1,
        working_bytes: [0; 2],
    };
    cores.statistics.staging = Some(Staging {
        source,
        inputs: Vec::new(),
        is_survey: false,
        numbering: 0.0,
        location: Location::Disk,
        bytes: 16 * (rows * rank).pow(2),
        threads: 1,
        peak_bytes: 0,
        is_done: false,
    });
    let is_valid = dense.graph.on_cores(false, side * side).is_some();
    (body.into(), dense, is_valid.then_some(cores))
}
