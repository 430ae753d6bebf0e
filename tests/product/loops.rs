//! What loops, branches, functions, groups and positions mean.

use aggplan::{DType, Job, NonFinite, ProgramBuilder, Source};

use crate::{assert_refused, program, result, run, support::tensor};

const ROWS: [[f64; 2]; 4] = [[1.0, 2.0], [5.0, 6.0], [3.0, 0.0], [5.0, 2.0]];

fn job(body: &str) -> Job<'static> {
    program(body).input("X", Source::rows(&ROWS))
}

#[track_caller]
fn assert_results(cases: &[(&str, &[f64])]) {
    for &(body, expected) in cases {
        assert_eq!(result(&job(&format!("{body}\noutput result = r"))), expected, "{body}");
    }
}

#[test]
fn a_loop_ends_by_its_count_or_its_condition() {
    assert_results(&[
        ("r = 1\nrepeat 3 { r = 2 * r }", &[8.0]),
        ("r = 1\nrepeat 0 { r = 2 * r }", &[1.0]),
        ("r = 1\nrepeat { r = 2 * r } until r > 0", &[2.0]),
        ("r = 1\nrepeat 3 { r = 2 * r } while r < 100", &[8.0]),
        ("r = 1\nwhile r < max(row_sum(X)) { r = 2 * r }", &[16.0]),
        ("r = sum(X)\nwhile row_max(r) < 0 { r = 2 * r }", &[14.0, 10.0]),
        ("r = 0\nwhile iteration < 4 { r = r + iteration }", &[6.0]),
        ("r = 0\nrepeat min(row_sum(X)) { r = r + 1 }", &[3.0]),
        ("r = 0\nrepeat 4 { repeat iteration { r = r + 1 } }", &[6.0]),
        ("repeat 3 { r = iteration }", &[2.0]),
    ]);
}

#[test]
fn every_kind_of_value_is_carried() {
    assert_results(&[
        ("r = 0\nrepeat 2 { r = r + sum(X) }", &[28.0, 20.0]),
        ("r = 1\nrepeat 2 { r = r * row_sum(X) }", &[9.0, 121.0, 9.0, 49.0]),
        ("repeat 2 { X = X - min(X) + 1 }\nr = sum(X)", &[14.0, 14.0]),
        ("a = min(X)\nr = max(X)\nrepeat 3 {\nt = a\na = r\nr = t\n}", &[1.0, 0.0]),
        ("r = zeros(X, 2)\nrepeat 2 { r = r + index(r) }", &[0.0, 0.0, 2.0, 2.0]),
        ("r = min(X)\nrepeat 2 { r = row_sum(r) + 1 }", &[5.0, 5.0]),
    ]);
}

#[test]
fn integers_stay_exact_in_a_loop() {
    let rows = [[tensor("", DType::I64, &[1], &[3.0])]];
    let power = |steps: u32| {
        let job =
            program("param steps\nr = sum(X)\nrepeat steps { r = r * sum(X) }\noutput result = r");
        run(&job.input("X", Source::checkpoints(&rows)).param("steps", steps))
    };
    assert_eq!(power(38).unwrap().values::<i64>("result").unwrap(), [3i64.pow(39)]);
    assert_refused(power(39), &["i64"]);
}

#[test]
fn what_a_loop_does_not_change_is_computed_once() {
    let job = job("r = 0\nrepeat 9 { r = r + median(X) * iteration }\noutput result = r");
    let text = crate::runtime().optimize(&job).unwrap().explain();
    assert!(text.contains("\nPass 1") && !text.contains("| Pass"), "{text}");
}

#[test]
fn functions_are_inlined_and_branches_follow_parameters() {
    assert_results(&[
        ("fn twice(v) = 2 * v\nr = twice(twice(min(X)))", &[4.0, 0.0]),
        (
            "fn power(v, n) {\np = 1\nrepeat n { p = p * v }\nreturn p\n}\np = 5\nr = power(n = 3, v = max(X)) + p",
            &[130.0, 221.0],
        ),
        (
            "param p = 2\nif p == 1 { r = 1 } else if p == 2 { r = min(X) } else { r = X }\nr = row_max(r)",
            &[1.0; 4],
        ),
        ("param p\nr = 3\nif given(p) { r = p }", &[3.0]),
        (
            "r = 0\nif false { require(false, \"never\") }\nrepeat 0 { require(false, \"never\") }",
            &[0.0],
        ),
    ]);
}

#[test]
fn groups_peers_and_positions() {
    assert_results(&[
        ("r = sum(X, by = row_sum(X) > 5, groups = 3)", &[4.0, 2.0, 10.0, 8.0, 0.0, 0.0]),
        ("r = median(row_max(X), by = index(X) > 0, groups = 2)", &[2.0, 5.0]),
        (
            "r = row_argmin(sqdist(X, mean(X, by = index(X) == 1, groups = 2)))",
            &[0.0, 1.0, 0.0, 0.0],
        ),
        ("r = row_max(sqdist(X, X))", &[32.0, 40.0, 40.0, 16.0]),
        ("r = rank(row_sum(X))", &[0.0, 3.0, 1.0, 2.0]),
        ("r = rank(row_sum(X), then = -index(X))", &[1.0, 3.0, 0.0, 2.0]),
        ("r = row_sum(row_sum(X) > transpose(row_sum(X)))", &[0.0, 3.0, 0.0, 2.0]),
    ]);
    let means = run(&job("output result = mean(X, by = 1, groups = 2)")).unwrap();
    assert!(
        means.values::<f64>("result").unwrap()[0].is_nan()
            && means.report().warnings[0].contains("NaN")
    );
}

#[test]
fn random_numbers_are_uniform_and_follow_the_seed_and_the_place_alone() {
    let zeros = vec![0.0; 40_000];
    let drawn = |arguments: &str| {
        let job = crate::expression(&format!("random(X, {arguments})"))
            .input("X", Source::array(&zeros, &[40, 1000]).unwrap());
        let plans = crate::runtime().optimize(&job).unwrap().alternatives(30);
        let mut all =
            plans.iter().map(|plan| plan.run().unwrap().values::<f64>("result").unwrap().to_vec());
        let first = all.next().unwrap();
        assert!(all.all(|other| other == first));
        first
    };
    let first = drawn("1");
    for tenth in 0..10 {
        assert!(
            first.iter().filter(|&&value| (10.0 * value) as u8 == tenth).count().abs_diff(4000)
                < 250
        );
    }
    for other in [drawn("2"), drawn("1, 1")] {
        assert!(
            first.iter().zip(other).filter(|&(&one, other)| one < other).count().abs_diff(20_000)
                < 400
        );
    }
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    for (body, words) in [
        ("r = 0\nrepeat 2.5 { r = r + 1 }", ["program:3", "2.5"]),
        ("r = 0\nrepeat -max(row_sum(X)) { r = r + 1 }", ["count of a loop", "-11"]),
        ("r = 0\nrepeat inf { r = r + 1 }", ["count of a loop", "inf"]),
        ("repeat 0 { r = 1 }", ["`r`", "does not run"]),
        ("while max(row_sum(X)) < 0 { r = 1 }", ["`r`", "does not run"]),
        ("r = 0\nif max(row_sum(X)) > 0 { r = 1 }", ["`if`", "before any data"]),
        ("r = sum(X, by = row_sum(X), groups = 3)", ["from 0 to 2", "not 3"]),
        ("r = sum(X, by = 0.5, groups = 3)", ["whole", "0.5"]),
        ("r = zeros(X, 2) + zeros(X, 3)", ["2 and 3", "groups"]),
        (
            "r = 1\nrepeat 9 {\nr = 2 * r\nrequire(r < 5, \"{r} in step {iteration}\")\n}",
            ["8 in", "step 2"],
        ),
    ] {
        assert_refused(run(&job(&format!("{body}\noutput result = r"))), &words);
    }
}

#[test]
fn a_nan_is_named_or_dropped_in_a_loop() {
    let rows = [[1.0, 2.0], [f64::NAN, 0.0], [3.0, 4.0]];
    let job = program("r = zeros(X)\nrepeat 2 { r = r + mean(X > r) }\noutput result = r")
        .input("X", Source::rows(&rows));
    assert_refused(run(&job), &["row 1", "NaN"]);
    assert_eq!(result(&job.non_finite(NonFinite::Drop)), [1.5, 2.0]);
}

#[test]
fn the_builder_has_loops_and_branches() {
    let builder = ProgramBuilder::new();
    let x = builder.stack("X");
    let z = builder.variable("z", x.zeros());
    builder.repeat(2.0, || z.set(z.get() + x.min()));
    builder.repeat_until(f64::INFINITY, || {
        z.set(z.get() + builder.iteration());
        z.get().row_max().gt(4.0)
    });
    builder.repeat_while(9.0, || z.get().row_min().lt(10.0), || z.set(z.get() * 2.0));
    builder.branch(x.rows().gt(3.0), || z.set(-z.get()), || ());
    builder.output("result", z.get());
    assert_eq!(
        result(&Job::new(builder.build().unwrap()).input("X", Source::rows(&ROWS))),
        [-20.0, -12.0]
    );
}
