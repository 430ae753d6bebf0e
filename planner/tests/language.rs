//! What programs mean, and how their mistakes are shown.

use aggplan_planner::{
    BindError, Binding, Bindings, ColumnLevel, Graph, Op, TensorShape,
    language::{Program, ProgramBuilder},
};

const HEAD: &str = "input X: stack\ninput w: per_row\ninput b: per_column\nparam p\n";

fn bind(program: &Program, parameter: Option<f64>) -> Result<(Graph, Vec<String>), BindError> {
    program.bind(&Bindings {
        inputs: vec![Binding::Data; program.inputs().len()],
        parameters: vec![parameter; program.parameters().len()],
        outputs: vec![true; program.outputs().len()],
        rows: 10,
        columns: 4,
        ..Bindings::default()
    })
}

/// The first output's expression after normalization.
fn normalized(program: &Program) -> String {
    let graph = bind(program, Some(2.0)).unwrap().0;
    let output = graph.ids().find(|&id| graph[id].op == Op::Output(0)).unwrap();
    graph.label(graph.operands(output).next().unwrap())
}

fn parsed(body: &str) -> Program {
    Program::parse(&format!("{HEAD}{body}")).unwrap()
}

#[test]
fn expressions_normalize() {
    for (expression, expected) in [
        ("-2 ^ 2 + 2 ^ -1 + 2 ^ 3 ^ 2", "508.5"),
        ("1 - 2 - 3 * 4 / 8", "-2.5"),
        ("not 1 < 0 and 0 or true", "1"),
        ("rows(X) * size(X) + p", "42"),
        ("sum(X * 1 - 0)", "sum(X)"),
        ("sum(X / 1)", "sum(X / 1)"),
        ("mean(X, weights = p)", "mean(X)"),
        ("mean(X, weights = 0)", "mean(X, weights = 0)"),
        ("sum(X, weights = w)", "sum(X * w)"),
        ("row_sum(X * b)", "dot(X, b)"),
        ("w * (X - b)", "(X - b) * w"),
        ("where(p > 1, min(X), max(X))", "min(X)"),
        ("quantile(\n  q = p / 4,\n  x = X,\n)", "quantile(X, q = 0.5)"),
        (
            "aggregate(\"mine\", X, k = p, weights = w)",
            "aggregate(\"mine\", X, weights = w, k = 2)",
        ),
        ("(X - b) -\n (b - X) # on two lines", "X - b - (b - X)"),
    ] {
        assert_eq!(normalized(&parsed(&format!("output r = {expression}"))), expected);
    }
}

#[test]
fn common_subexpressions_are_shared_and_dead_code_goes() {
    let graph =
        bind(&parsed("unused = median(X)\noutput r = mean(X) * mean(X + 0)"), None).unwrap().0;
    assert_eq!(graph.ids().filter(|&id| graph[id].op.is_aggregate()).count(), 1);
}

#[test]
fn the_builder_and_the_parser_agree() {
    let builder = ProgramBuilder::new();
    let (x, w, b, p) =
        (builder.stack("X"), builder.per_row("w"), builder.per_column("b"), builder.param("p"));
    let scale = (x - b).row_norm().gt(p).select(p / x.dot(b), 1.0);
    builder.output("r", b + ((x - b) * scale).weighted_mean(w) - 2.0 * x.zeros());
    let text = "output r = b + mean((X - b) * where(row_norm(X - b) > p, p / dot(X, b), 1), weights = w) - 2 * zeros(X)";
    assert_eq!(normalized(&builder.build().unwrap()), normalized(&parsed(text)));
}

#[test]
fn the_builder_returns_its_first_mistake() {
    let (builder, other) = (ProgramBuilder::new(), ProgramBuilder::new());
    builder.output("r", builder.stack("X") + other.stack("Y"));
    builder.stack("X");
    assert!(builder.build().unwrap_err().message().contains("another builder"));
}

#[test]
fn something_missing_is_an_error_only_where_it_is_needed() {
    assert!(bind(&parsed("output r = X * where(given(p), p, 3)"), None).is_ok());
    assert_eq!(
        bind(&parsed("output r = X * p"), None).unwrap_err(),
        BindError::MissingParameter("p".into())
    );
    assert_eq!(
        bind(&parsed("output r = quantile(X, max(w))"), None).unwrap_err(),
        BindError::NotConstant("program:5: `q`".into())
    );
}

#[test]
fn checks_on_parameters_need_no_data() {
    let program =
        parsed("warn(p > 1, \"p is {p}\")\nrequire(p < 5, \"{p} is too large\")\noutput r = X");
    assert_eq!(bind(&program, Some(2.5)).unwrap().1, ["p is 2.5"]);
    assert_eq!(bind(&program, Some(7.0)).unwrap_err(), BindError::Failed("7 is too large".into()));
}

#[test]
fn a_mistake_is_shown_at_its_line_with_the_likely_fix() {
    for (line, expected) in [
        ("output r = meen(X)", "did you mean `mean`?"),
        ("output r = mean(x)", "did you mean `X`?"),
        ("output r = std(X)", "sqrt(variance(x))"),
        ("output r = sum(mean(X))", "use `row_sum`"),
        ("output r = row_max(w)", "use `max`"),
        ("output r = max(X, 0)", "`maximum(a, b)`"),
        ("output r = variance(X, weights = w)", "`variance` takes no `weights`"),
        ("output r = mean(X, weights = b)", "weights cannot be a per_column"),
        ("output r = quantile(X)", "needs its argument `q`"),
        ("output r = X ** 2", "a power is written `^`"),
        ("output r = 0 < X < 1", "do not chain"),
        ("output r = mean(X\noutput s = X", "never closed"),
        ("output r = mean(X))", "has no `(`"),
        ("output r = X.mean()", "as in `mean(X)`"),
        ("output r = X +", "expected a value"),
        ("output r: float = X", "not a dtype"),
        ("ouput r = X", "did you mean `output`?"),
        ("input y: per_rows", "did you mean `per_row`?"),
        ("input y: per_row(integers = carry)", "only an input stack"),
        ("complete(X + 1)", "takes an input stack"),
        ("param X", "declared twice"),
        ("warn(1, \"{q}\")", "names no value"),
        ("repeat 3 {", "never closed"),
        ("for i in 3 {", "`iteration` counts from 0"),
        ("repeat { b = b }", "never ends"),
        ("repeat w { b = b }", "the count of a loop must be a scalar"),
        ("repeat 2 { b = b } until X", "reduce it first"),
        ("repeat 2 { b = b + w } until X", "must be a scalar"),
        ("repeat 2 { w = mean(X * w) }", "a per_row value before the loop"),
        ("repeat 2 { output r = X }", "outside all braces"),
        ("output r = X * iteration", "outside any loop"),
        ("until p", "follows the `}` of a `repeat`"),
        ("fn f(a, a) = a", "two arguments `a`"),
        ("output r = sum(X, by = w + 1)", "input of keys"),
        ("output r = sum(X, groups = 2)", "`groups` needs `by`"),
        ("output r = sum(X, by = b, groups = 2)", "a group number for each row"),
        ("output r = X - zeros(X, 2)", "sqdist(X, H)"),
        ("output r = sqdist(X, X) + sqdist(X, zeros(X, 2))", "cannot be combined"),
        ("output r = rank(X)", "one number for each row"),
    ] {
        let mistake = Program::parse_named("job.agg", &format!("{HEAD}{line}")).unwrap_err();
        let shown = mistake.to_string();
        assert!(shown.starts_with("job.agg:5:") && shown.contains(expected), "{line}\n{shown}");
        assert_eq!(mistake.line(), Some(5));
    }
}

#[test]
fn only_the_nearby_part_of_a_long_line_is_quoted() {
    let terms = "X + ".repeat(2000);
    let shown = Program::parse(&format!("{HEAD}output r = {terms}{} + {terms}X", "é".repeat(9000)))
        .unwrap_err()
        .to_string();
    assert!(shown.starts_with("program:5:8012:") && shown.chars().count() < 600, "{shown}");
}

#[test]
fn limits_are_stated() {
    let deep = |open: &str, close: &str| {
        format!("{HEAD}output r = {}X{}", open.repeat(50_000), close.repeat(50_000))
    };
    for (source, limit) in [
        (deep("(", ")"), "limit of 100"),
        (deep("-", ""), "limit of 100"),
        (deep("abs(", ")"), "limit of 100"),
        (deep("X ^ ", ""), "limit of 100"),
        (deep("X + ", ""), "limit of 10000 operations"),
        (deep("sum(X) + ", ""), "limit of 500 aggregates"),
        ("#".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        assert!(Program::parse(&source).unwrap_err().message().contains(limit), "{limit}");
    }
}

#[test]
fn a_program_saved_on_windows_parses() {
    let source = format!("\u{feff}{HEAD}\n# note\noutput r = mean(X)\n").replace('\n', "\r\n");
    assert_eq!(normalized(&Program::parse(&source).unwrap()), "mean(X)");
}

#[test]
fn damaged_programs_are_refused_or_parsed_without_a_panic() {
    let source: Vec<char> = format!(
        "{HEAD}é = 1e3\nwarn(p > 1, \"{{é}}\")\noutput r: f32 = aggregate(\"u\", -X ^ 2, k = (p))\n"
    )
    .chars()
    .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..5000 {
        let mut damaged = source.clone();
        for _ in 0..3 {
            let at = random.usize(..damaged.len());
            match random.u8(..3) {
                0 => drop(damaged.remove(at)),
                1 => damaged.insert(
                    at,
                    random.choice("\r\t\0“💥\u{301}".chars().collect::<Vec<_>>()).unwrap(),
                ),
                _ => damaged[at] = source[random.usize(..source.len())],
            }
        }
        match Program::parse(&damaged.iter().collect::<String>()) {
            Ok(program) => drop(bind(&program, Some(2.0))),
            Err(mistake) => refused += usize::from(mistake.to_string().starts_with("program:")),
        }
    }
    assert!(refused > 4000);
}

#[test]
fn a_program_declares_that_it_is_a_rule_for_hostile_clients() {
    let declared = |text: &str| {
        let program = parsed(&format!("{text}\noutput result = median(X)"));
        program.robustness().map(|it| (it.faulty.clone(), it.needs.clone()))
    };
    assert_eq!(declared(""), None);
    assert_eq!(declared("robust = 1"), None);
    assert_eq!(declared("robust"), Some((None, None)));
    assert_eq!(declared("robust p"), Some((Some("p".into()), None)));
    assert_eq!(declared("if given(p) { robust }"), Some((None, Some("p".into()))));
    for mistake in ["robust\nrobust", "robust w", "repeat 2 { robust }"] {
        let text = format!("{HEAD}{mistake}\noutput result = median(X)");
        assert!(Program::parse(&text).is_err(), "{mistake}");
    }
}

#[test]
fn work_on_the_results_of_tensors_stays_at_their_level() {
    let text = "input X: stack\noutput result = X * acos(mean(tensor_norm(X)) / tensor_size(X))";
    let bindings = Bindings {
        inputs: vec![Binding::Data],
        outputs: vec![true],
        rows: 3,
        columns: 30,
        tensors: [("a", 10), ("b", 20)]
            .map(|(name, size)| TensorShape { name: name.into(), shape: vec![size] })
            .into(),
        ..Bindings::default()
    };
    let (graph, _) = Program::parse(text).unwrap().bind(&bindings).unwrap();
    let of_tensors = graph.ids().filter(|&id| graph[id].level == ColumnLevel::Tensor(2));
    // The norms, their mean, the sizes, the quotient and the angle.
    assert_eq!(of_tensors.count(), 5);
    assert_eq!(graph.ids().filter(|&id| graph[id].op == Op::Expand).count(), 1);
}
