//! The search against a brute-force enumerator, on random programs and machines.
//!
//! `AGGPLAN_SEEDS=100..5000` runs other seeds.

mod problems;

use std::collections::BTreeSet;

use aggplan_planner::{
    ExplainFormat, Forms, Location, Order, Pinned, Plan, PlanNode, Refusal, Sweep,
};
use fastrand::Rng;
use problems::{
    optimize, problem, random_adapter_problem, random_problem, random_product_problem, with_forms,
};

fn seeds(default: &str) -> std::ops::Range<u64> {
    let seeds = std::env::var("AGGPLAN_SEEDS").unwrap_or(default.into());
    let (from, to) = seeds.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn brute_force_agrees_with_the_search() {
    let features = [
        "Loop",
        "Gram",
        "covariance form",
        "order of products",
        "sparse blocks",
        "by panels",
        "all of it",
        "/8 of it",
        "in several rounds",
        "Spill of",
        "Release: ",
        "which is not kept",
        "read once, ",
        "read by each pass",
        "packs at a time",
        "text blocks",
        "Staging",
        "slices of the groups",
        "of the cluster",
        "on the cluster in",
    ];
    let (mut compared, mut refused, mut seen) = (0, 0, BTreeSet::<&str>::new());
    let of_any_kind = seeds("0..300").map(|seed| (seed, random_problem(&mut Rng::with_seed(seed))));
    let of_products = seeds("0..300").step_by(8);
    let of_products =
        of_products.map(|seed| (seed, random_product_problem(&mut Rng::with_seed(seed))));
    for (seed, (body, problem)) in of_any_kind.chain(of_products) {
        match with_forms(&problem, |forms| (forms.fastest(), forms.least_seconds_by_brute_force()))
        {
            (Err(_), None) => refused += 1,
            (Ok(plan), Some(cheapest)) => {
                let (text, ratio) =
                    (plan.explain(ExplainFormat::Text, None, None), plan.cost.seconds / cheapest);
                let context = format!("seed {seed}: {ratio} times the best\n{body}\n{text}");
                assert!(plan.cost.peak_bytes <= problem.budget, "{context}");
                assert!(
                    ratio > 1.0 - 1e-8 && plan.search.lower_bound < cheapest * (1.0 + 1e-8),
                    "{context}"
                );
                assert!(ratio < 1.0 + 1e-8 || !plan.search.optimal, "{context}");
                compared += usize::from(plan.search.optimal);
                seen.extend(features.iter().filter(|it| text.contains(**it)));
            }
            _ => panic!("only one of the two found a plan for seed {seed}\n{body}"),
        }
    }
    assert!(
        compared > 250 && refused > 3 && features.iter().all(|it| seen.contains(it)),
        "{compared} compared, {refused} refused, of {features:?} only {seen:?}"
    );
}

#[test]
fn every_plan_can_be_pinned_and_replayed() {
    for seed in seeds("2000..2040") {
        with_forms(&random_problem(&mut Rng::with_seed(seed)).1, |forms| {
            for plan in forms.alternatives(10).into_iter().chain(forms.optimize()) {
                let replayed = forms.replay(&Pinned::from_json(&plan.pinned(0).to_json()).unwrap());
                assert_eq!(replayed.map(|it| it.pinned(0)), Ok(plan.pinned(0)), "seed {seed}");
            }
        });
    }
}

#[test]
fn the_least_budget_is_exact_and_a_larger_one_never_costs_more() {
    for seed in seeds("1000..1040") {
        let (body, mut problem) = random_problem(&mut Rng::with_seed(seed));
        problem.budget = 100;
        let Err(Refusal::Budget { least }) = optimize(&problem) else {
            panic!("seed {seed} fits in 100 bytes")
        };
        problem.budget = least - 1;
        assert_eq!(optimize(&problem).unwrap_err(), Refusal::Budget { least }, "seed {seed}");
        let mut seconds = f64::INFINITY;
        for doublings in [0, 1, 3, 6, 10, 14] {
            problem.budget = least << doublings;
            let Plan { cost, search, .. } = optimize(&problem).unwrap();
            assert!(cost.peak_bytes <= problem.budget);
            // The nearest valid block size can itself change with the budget.
            assert!(
                search.lower_bound <= seconds * (1.0 + 1e-8)
                    || problem.constraints.iter().any(|it| it.to_string().starts_with("block")),
                "seed {seed}: {} against {seconds}\n{body}",
                search.lower_bound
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
    assert_eq!(sweeps(&optimize(&deviation).unwrap()), [Sweep::Columns]);
    let gradient =
        problem("output r = mean(X * (sigmoid(dot(X, b)) - w))", 1_000_000, 100, Location::Disk);
    assert_eq!(sweeps(&optimize(&gradient).unwrap()), [Sweep::Rows]);
}

#[test]
fn a_long_chain_of_aggregates_shares_a_pass_past_the_limit_of_effort() {
    let chain = problem(
        &format!("{}output r = X", "X = X - mean(X)\n".repeat(40)),
        8,
        1000,
        Location::Disk,
    );
    assert_eq!(sweeps(&optimize(&chain).unwrap()), [Sweep::Columns]);
}

#[test]
fn a_result_too_large_to_keep_is_spilled_or_recomputed() {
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
    assert_eq!(medians(optimize(&problem).unwrap()), 1);
    problem.budget = 16 << 20;
    let spills =
        |node: &PlanNode| node.keeps.iter().any(|it| it.properties.location == Location::Disk);
    let spilling = optimize(&problem).unwrap();
    assert!(spilling.nodes.iter().any(spills) && medians(spilling) == 1);
    problem.machine.spill_bandwidth = 1e7;
    assert_eq!(medians(optimize(&problem).unwrap()), 2);
}

#[test]
fn at_equal_cost_the_plan_that_follows_its_input_wins() {
    for (order, sweep) in [(Order::AdjacentRows, Sweep::Rows), (Order::Columns, Sweep::Columns)] {
        let mut problem = problem("output r = sum(X)", 10_000, 1000, Location::Disk);
        problem.statistics.inputs.values_mut().for_each(|input| input.order = order);
        problem.statistics.outputs.values_mut().for_each(|output| output.files = 0);
        ["exec=serial", "cache=none"]
            .iter()
            .for_each(|it| problem.constraints.set(it.parse().unwrap()));
        // So slow a disk that it alone sets the time of every plan.
        problem.machine.disk_bandwidth = 1e-20;
        let plan = optimize(&problem).unwrap();
        assert!(
            with_forms(&problem, |forms| forms.alternatives(usize::MAX))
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
    let plan = optimize(&problem).unwrap();
    assert!(
        !plan.search.optimal
            && plan.search.lower_bound < plan.cost.seconds
            && plan.cost.peak_bytes <= problem.budget
    );
    assert!(plan.passes().count() <= 10 && plan.search.enumerated < 200_000, "{:?}", plan.search);
}

#[test]
fn a_plan_is_serde_data() {
    let plan = optimize(&problem(
        "repeat 3 { b = mean(X * minimum(row_norm(X - b), inf), weights = w) }\noutput r = b",
        64,
        4_000_000,
        Location::Disk,
    ))
    .unwrap();
    let copy: Plan = serde_json::from_str(&serde_json::to_string(&plan).unwrap()).unwrap();
    let text = |plan: &Plan| plan.explain(ExplainFormat::Text, None, None);
    assert_eq!((&copy.nodes, text(&copy)), (&plan.nodes, text(&plan)));
    assert!(!plan.nodes.last().unwrap().children.is_empty());
}

#[test]
fn brute_force_agrees_on_factors_and_their_cores() {
    let mut formats = BTreeSet::new();
    for seed in seeds("0..60") {
        let mut random = Rng::with_seed(seed);
        let (body, dense, cores) = random_adapter_problem(&mut random);
        let forms = Forms::new(&dense, &cores);
        let (Ok(plan), Some(cheapest)) = (forms.fastest(), forms.least_seconds_by_brute_force())
        else {
            assert!(forms.optimize().is_err() && forms.least_seconds_by_brute_force().is_none());
            continue;
        };
        let ratio = plan.cost.seconds / cheapest;
        assert!(
            ratio > 1.0 - 1e-8 && (ratio < 1.0 + 1e-8 || !plan.search.optimal),
            "seed {seed}\n{body}"
        );
        assert!(plan.search.lower_bound < cheapest * (1.0 + 1e-8), "seed {seed}\n{body}");
        formats.insert((cores.is_some(), plan.statistics.is_of_cores()));
    }
    assert_eq!(formats.len(), 3, "cores must win, lose and be invalid: {formats:?}");
}
