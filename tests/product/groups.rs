//! Groups by keys.

use aggplan::{Job, NonFinite, Outputs, Runtime, Sink, Source};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{assert_refused, program, recipe, report, run, table};

fn keys(outputs: &Outputs, name: &str) -> Vec<String> {
    let fields = outputs.get(name).unwrap().keys();
    (0..fields[0].shape()[0])
        .map(|row| {
            fields
                .iter()
                .map(|it| String::from_utf8_lossy(it.elements().nth(row).unwrap()))
                .join("/")
        })
        .collect()
}

#[test]
fn several_keys_are_text_and_come_in_order_of_first_appearance() {
    let text = "a,b,v\n7,x,1\n007,x,2\n,x,3\n7,,4\n7,x,NA\n7,x,5\n";
    let outputs = run(&recipe("stats")
        .input("X", table("in.csv", text))
        .input("by", Source::columns(["a", "b"])))
    .unwrap();
    assert_eq!(keys(&outputs, "mean"), ["7/x", "007/x", "/x", "7/"]);
    assert_eq!(outputs.values::<f64>("mean").unwrap(), [3.0, 2.0, 3.0, 4.0]);
    assert_eq!(outputs.values::<i64>("count").unwrap(), [2, 1, 1, 1]);
    assert_eq!(outputs.get("max").unwrap().columns(), ["v"]);
}

#[test]
fn keys_may_be_an_array_and_a_dropped_row_makes_no_group() {
    let (values, by) = ([1.0, f64::NAN, 3.0, 5.0], [i64::MIN, 5, 9, i64::MIN]);
    let job = recipe("stats")
        .input("X", Source::array(&values, &[4, 1]).unwrap())
        .input("by", Source::array(&by, &[4]).unwrap());
    let outputs = run(&job.clone().non_finite(NonFinite::Drop)).unwrap();
    assert_eq!(keys(&outputs, "min"), [i64::MIN.to_string(), "9".into()]);
    assert_eq!(outputs.values::<f64>("mean").unwrap(), [3.0, 3.0]);
    assert_refused(run(&job.input("by", Source::numbers(&[1.0, 2.0]))), &["`by`", "4 rows"]);
}

#[test]
fn sums_means_and_medians_take_keys() {
    let text = "k,w,v\nq,1,1\np,2,10\nq,3,5\nz,0,7\nq,0,9\n";
    let job = |name| {
        let stack = table("in.csv", text);
        recipe(name).input("X", stack).input("by", Source::column("k"))
    };
    let of_v = |job: Job<'_>| {
        let outputs = run(&job).unwrap();
        assert_eq!(keys(&outputs, "result"), ["q", "p", "z"]);
        let width = outputs.get("result").unwrap().columns().len();
        let rows = outputs.values::<f64>("result").unwrap().chunks(width);
        format!("{:?}", rows.map(|row| row[width - 1]).collect_vec())
    };
    assert_eq!(of_v(job("median")), "[5.0, 10.0, 7.0]");
    for exact in [false, true] {
        assert_eq!(of_v(job("sum").param("exact", exact)), "[15.0, 10.0, 7.0]");
        let mean = job("mean").param("exact", exact);
        assert_eq!(of_v(mean.clone()), "[5.0, 10.0, 7.0]");
        assert_eq!(of_v(mean.input("weights", Source::column("w"))), "[4.0, 10.0, NaN]");
    }
}

#[test]
fn only_the_groups_of_keys_have_keys() {
    let body = "input k: per_row\ninput y: per_row\noutput keyed = sum(y, by = k)\noutput numbered = sum(X, by = y, groups = 2)";
    let job = program(body)
        .input("X", table("in.csv", "k,y,v\np,1,10\nq,0,20\n"))
        .input("k", Source::column("k"));
    let outputs = run(&job.input("y", Source::column("y"))).unwrap();
    assert_eq!(keys(&outputs, "keyed"), ["p", "q"]);
    assert!(outputs.get("numbered").unwrap().keys().is_empty());
}

#[test]
fn more_groups_than_fit_give_the_same_file() {
    let mut random = fastrand::Rng::with_seed(4);
    let lines = (0..120_000).map(|_| {
        format!(
            "key {},{},{}",
            random.u32(..70_000),
            random.f64(),
            if random.bool() { "1" } else { "" }
        )
    });
    let (stack, folder) =
        (table("in.csv", format!("k,a,b\n{}", lines.format("\n"))), TempDir::new().unwrap());
    let written = |bytes: u64| {
        let path = folder.path().join("out.csv");
        let job = recipe("stats")
            .input("X", stack.clone())
            .input("by", Source::column("k"))
            .constrain("partition=off".parse().unwrap())
            .output("variance", Sink::file(&path));
        let outputs = Runtime::builder()
            .memory(bytes)
            .threads(2)
            .build()
            .unwrap()
            .optimize(&job)
            .unwrap()
            .run()
            .unwrap();
        let report = report(&outputs);
        (
            std::fs::read_to_string(path).unwrap(),
            report["plan"]["passes"][0]["group_slices"].as_u64().unwrap(),
        )
    };
    let ((roomy, one), (tight, several)) = (written(256 << 20), written(1 << 20));
    assert!(
        roomy == tight && roomy.lines().count() > 50_000 && one < several,
        "{one} and {several} slices"
    );
}

#[test]
fn the_least_budget_has_room_for_keys_beside_a_table() {
    let job = recipe("stats")
        .input("X", table("a.csv", "v\n1\n2\n"))
        .input("by", Source::numbers(&[7.0, 8.0]));
    let within = |bytes| Runtime::builder().memory(bytes).build()?.optimize(&job)?.run();
    let Err(aggplan::Error::Budget { least_bytes, .. }) = within(1) else { panic!("it fits") };
    assert_eq!(within(least_bytes).unwrap().values::<f64>("mean").unwrap(), [1.0, 2.0]);
}
