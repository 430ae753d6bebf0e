//! The search against a brute-force enumerator, on random programs and machines.

use std::collections::BTreeMap;

use aggplan_planner::{
    AggregateInfo, Binding, Bindings, Constraints, Extent, InputStatistics, Kind, Location,
    Machine, Op, Order, OutputStatistics, Plan, Problem, Refusal, Statistics, Sweep,
    language::Program,
};
use fastrand::Rng;

fn problem(body: &str, rows: u64, columns: u64, location: Location) -> Problem {
    let program =
        Program::parse(&format!("input X: stack\ninput w: per_row\ninput b: per_column\n{body}"))
            .unwrap();
    let (inputs, outputs) = (vec![Binding::Data; 3], vec![true; program.outputs().len()]);
    let graph = program
        .bind(&Bindings { inputs, outputs, rows, columns, ..Bindings::default() })
        .unwrap()
        .0;
    let mut statistics =
        Statistics { computed: Extent { rows, bands: vec![columns] }, ..Statistics::default() };
    let mut catalog = BTreeMap::new();
    for id in graph.ids() {
        let kind = graph[id].kind;
        match &graph[id].op {
            Op::Input(_) => {
                let (order, value_bytes) = (Order::AdjacentRows, vec![4]);
                let input = InputStatistics {
                    summary: String::new(),
                    location,
                    order,
                    value_bytes,
                    breaks: 0,
                    is_converted: false,
                    reopened: 0.0,
                };
                statistics.inputs.insert(id, input);
            }
            Op::Output(_) => {
                let bytes = 4
                    * if kind.has_rows() { rows } else { 1 }
                    * if kind.has_columns() { columns } else { 1 };
                statistics
                    .outputs
                    .insert(id, OutputStatistics { summary: String::new(), bytes, files: 1 });
            }
            Op::AcrossRows { uri, .. } => {
                let sorts = uri.ends_with("median");
                let info = AggregateInfo {
                    mergeable: !sorts,
                    fixed_bytes: 100,
                    column_bytes: if sorts { 8 * rows } else { 8 },
                    scratch_bytes: 0,
                    result_bytes: 8,
                    reads_tiles_in_place: sorts,
                    operations: if sorts { 8.0 } else { 1.0 },
                };
                catalog.insert(id, vec![info]);
            }
            _ => {}
        }
    }
    Problem {
        graph,
        statistics,
        catalog,
        machine: Machine::default(),
        budget: 1 << 30,
        threads: 2,
        constraints: Constraints::default(),
    }
}

fn random_problem(random: &mut Rng) -> (String, Problem) {
    let mut values = vec![("w".to_owned(), Kind::PerRow), ("b".to_owned(), Kind::PerColumn)];
    let mut body = String::new();
    for index in 0..random.usize(2..=3) {
        let (operand, kind) = values[random.usize(values.len() - 2..values.len())].clone();
        let (expression, kind) = match (random.u8(..6), kind) {
            (0, Kind::PerRow) => (format!("sum({operand})"), Kind::Scalar),
            (0, Kind::PerColumn) => (format!("row_max({operand})"), Kind::Scalar),
            (1, _) => (format!("median(X + {operand})"), Kind::PerColumn),
            (2 | 3, _) => (format!("row_norm(X - {operand})"), Kind::PerRow),
            _ => (format!("mean(X * {operand})"), Kind::PerColumn),
        };
        body += &format!("v{index} = {expression}\n");
        values.push((format!("v{index}"), kind));
    }
    let last = &values[values.len() - 1].0;
    body += &format!("output a = {last} + {}\n", values[random.usize(..values.len())].0);
    body += if random.bool() { "output c = v0" } else { "" };
    let (rows, columns) =
        [(8, 3_000_000), (300, 20_000), (2_000_000, 20), (5000, 5000)][random.usize(..4)];
    let mut problem =
        problem(&body, rows, columns, [Location::Disk, Location::Memory][random.usize(..2)]);
    problem.budget = 1 << random.u32(17..31);
    problem.threads = random.usize(1..6);
    problem.machine.disk_bandwidth = [1e8, 2e9, 4e10][random.usize(..3)];
    problem.machine.operations_per_second *= [0.1, 1.0, 10.0][random.usize(..3)];
    let constraints =
        ["sweep=rows", "sweep=columns", "exec=serial", "share=off", "cache=none", "block=5000"];
    if let Some(constraint) = constraints.get(random.usize(..16)) {
        problem.constraints.set(constraint.parse().unwrap());
    }
    (body, problem)
}

#[test]
fn brute_force_agrees_with_the_search() {
    const LIMIT: usize = 30_000;
    let (mut compared, mut refused) = (0, 0);
    for seed in 0..200 {
        let (body, problem) = random_problem(&mut Rng::with_seed(seed));
        let all = problem.alternatives(LIMIT);
        let cheapest = all.iter().map(|plan| plan.cost.seconds).min_by(f64::total_cmp);
        assert!(all.iter().all(|plan| plan.cost.peak_bytes <= problem.budget));
        match (problem.optimize(), cheapest) {
            (Err(_), None) => refused += 1,
            (Ok(plan), Some(cheapest)) if all.len() == LIMIT => {
                assert!(plan.cost.seconds <= cheapest * (1.0 + 1e-12))
            }
            (Ok(plan), Some(cheapest)) => {
                assert!(
                    plan.search.optimal && (plan.cost.seconds / cheapest - 1.0).abs() < 1e-12,
                    "seed {seed}\n{body}"
                );
                compared += 1;
            }
            _ => panic!("only one of the two found a plan for seed {seed}\n{body}"),
        }
    }
    assert!(compared > 120 && refused > 10, "{compared} compared and {refused} refused");
}

#[test]
fn the_least_budget_is_exact_and_a_larger_one_never_costs_more() {
    for seed in 1000..1040 {
        let (_, mut problem) = random_problem(&mut Rng::with_seed(seed));
        problem.budget = 100;
        let Err(Refusal::Budget { least }) = problem.optimize() else {
            panic!("seed {seed} fits in 100 bytes")
        };
        problem.budget = least - 1;
        assert_eq!(problem.optimize().unwrap_err(), Refusal::Budget { least });
        let mut seconds = f64::INFINITY;
        for doublings in [0, 1, 3, 6, 10, 14] {
            problem.budget = least << doublings;
            let cost = problem.optimize().unwrap().cost;
            assert!(cost.peak_bytes <= problem.budget);
            // The nearest valid block size can itself change with the budget.
            assert!(
                cost.seconds <= seconds
                    || problem.constraints.iter().any(|it| it.to_string().starts_with("block"))
            );
            seconds = cost.seconds;
        }
    }
}

fn sweeps(plan: &Plan) -> Vec<Sweep> {
    plan.passes().map(|pass| pass.configuration.sweep).collect()
}

#[test]
fn aggregates_that_depend_on_each_other_along_the_sweep_share_a_pass() {
    let deviation = problem("output r = median(abs(X - median(X)))", 64, 4_000_000, Location::Disk);
    assert_eq!(sweeps(&deviation.optimize().unwrap()), [Sweep::Columns]);
    let gradient =
        problem("output r = mean(X * (sigmoid(dot(X, b)) - w))", 1_000_000, 100, Location::Disk);
    assert_eq!(sweeps(&gradient.optimize().unwrap()), [Sweep::Rows]);
}

#[test]
fn a_long_chain_of_aggregates_shares_a_pass_past_the_limit_of_effort() {
    let chain = problem(
        &format!("{}output r = X", "X = X - mean(X)\n".repeat(40)),
        8,
        1000,
        Location::Disk,
    );
    assert_eq!(sweeps(&chain.optimize().unwrap()), [Sweep::Columns]);
}

#[test]
fn a_result_too_large_to_keep_is_recomputed() {
    let mut problem = problem(
        "m = median(X)\noutput r = mean(X / row_norm(X - m)) - m",
        64,
        4_000_000,
        Location::Disk,
    );
    let medians = |plan: Plan| {
        plan.nodes
            .iter()
            .flat_map(|node| &node.computes)
            .filter(|&&id| plan.graph.label(id) == "m")
            .count()
    };
    assert_eq!(medians(problem.optimize().unwrap()), 1);
    problem.budget = 16 << 20;
    assert_eq!(medians(problem.optimize().unwrap()), 2);
}

#[test]
fn at_equal_cost_the_plan_that_follows_its_input_wins() {
    for (order, sweep) in [(Order::AdjacentRows, Sweep::Rows), (Order::Columns, Sweep::Columns)] {
        let mut problem = problem("output r = sum(X)", 10_000, 1000, Location::Disk);
        problem.statistics.inputs.values_mut().for_each(|input| input.order = order);
        problem.statistics.outputs.values_mut().for_each(|output| output.files = 0);
        problem.constraints.set("exec=serial".parse().unwrap());
        // So slow a disk that it alone sets the time of every plan.
        problem.machine.disk_bandwidth = 1e-20;
        let plan = problem.optimize().unwrap();
        assert!(
            problem
                .alternatives(usize::MAX)
                .iter()
                .all(|other| other.cost.seconds == plan.cost.seconds)
        );
        assert_eq!(sweeps(&plan), [sweep]);
    }
}

#[test]
fn a_large_program_gets_a_plan_and_says_that_it_may_not_be_the_best() {
    let lines = (1..80).map(|i| {
        format!("t{i} = t{} + mean(abs(X - {i})) + row_max(max(X * {i} + t{}))\n", i - 1, i / 2)
    });
    let mut problem = problem(
        &format!("t0 = mean(X)\n{}output r = t79", lines.collect::<String>()),
        250_000,
        100,
        Location::Disk,
    );
    problem.budget = 16 << 20;
    let plan = problem.optimize().unwrap();
    assert!(
        !plan.search.optimal
            && plan.search.lower_bound < plan.cost.seconds
            && plan.cost.peak_bytes <= problem.budget
    );
    assert!(plan.passes().count() <= 10 && plan.search.enumerated < 200_000, "{:?}", plan.search);
}

#[test]
fn a_plan_is_serde_data() {
    let plan = problem(
        "output r = mean(X * minimum(row_norm(X), inf), weights = w)",
        64,
        4_000_000,
        Location::Disk,
    )
    .optimize()
    .unwrap();
    let copy: Plan = serde_json::from_str(&serde_json::to_string(&plan).unwrap()).unwrap();
    let text = |plan: &Plan| plan.explain(aggplan_planner::ExplainFormat::Text, None);
    assert_eq!((&copy.nodes, text(&copy)), (&plan.nodes, text(&plan)));
    assert!(!plan.nodes.last().unwrap().children.is_empty());
}
