//! CSV as people save it, its columns and its missing values, and CSV output.

use aggplan::{Job, Missing, NonFinite, Runtime, Sink, Source, TableOptions};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    assert_refused, command::shell, expression, file, normal, program, recipe, result, run,
    runtime, table,
};

fn mean(text: impl AsRef<[u8]>, edit: fn(&mut TableOptions)) -> Job<'static> {
    let mut options = TableOptions::default();
    edit(&mut options);
    recipe("mean").input("X", table("in.csv", text).table_options(options).unwrap())
}

#[test]
fn every_spelling_gives_the_clean_result() {
    for text in [
        "site,a,b\nx,1.5,1000\ny,2.5,2000\n",
        "\u{feff}site,a,b\r\n\r\nx,1.5,1e3\r\n,,\r\ny,+2.5,2000",
        "site,a,b\rx,1.5,1000\ry,2.5,2000\r",
        "site;a;b\nx;1,5;1.000,0\ny;2,5;2 000\n",
        "site\ta\tb\nx, z\t1.5\t1000\ny\t2.5\t2000\n",
        "site|a|b\nx|1.5|1000\ny|2.5|2000\n",
        "Results\n\nsite, a, b\n\"x,\n\"\"z\"\"\", 1.5 ,\"1,000.0\"\ny,\"2.5\",2000\n",
        "Results,,\nsite,a,b,\nx,1.5,1000,\ny,2.5,2000,\n",
        ",a,b\n0,1.5,1000\n1,2.5,2000\n2,NA,\n",
    ] {
        assert_eq!(result(&mean(text, |_| ())), [2.0, 1500.0], "{text:?}");
    }
    let wide: Vec<u8> = "\u{feff}größe\n1\n3\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_refused(run(&mean(&wide, |_| ())), &["TableOptions::encoding"]);
    assert_eq!(result(&mean(wide, |it| it.encoding = Some("utf-16".into()))), [2.0]);
    assert_eq!(result(&mean("1,2\n3,4\n", |it| it.header = Some(false))), [2.0, 3.0]);
    assert_eq!(result(&mean("a\n-999\n4\n", |it| it.na = vec!["-999".into()])), [4.0]);
    assert_eq!(
        result(&mean("a,b,c\n1,2,3\n", |it| it.columns = vec!["C".into(), "a".into()])),
        [3.0, 1.0]
    );
    assert_eq!(
        result(&mean("a,b,c\n1,2,3\n", |it| it.exclude_columns = vec!["b".into()])),
        [1.0, 3.0]
    );
}

#[test]
fn what_is_wrong_or_ambiguous_is_located() {
    let long = "a,b\n".to_owned() + &"1,2\n".repeat(90_000);
    for (text, words) in [
        (long.clone() + "1,2o\n", &["in.csv line 90002", "\"b\"", "2o"][..]),
        (long.clone() + "1\n", &["line 90002", "\"b\""]),
        (long.clone() + "1,2,3\n", &["line 90002", "3 cells"]),
        (long.clone() + "1,\"2\n3,4\n", &["line 90002", "quote"]),
        (long + "inf,2\n", &["line 90002", "\"a\"", "infinity"]),
        ("a;b\n1.234;1\n".into(), &["line 2", "TableOptions::decimal"]),
        ("1,2\n3,4\n".into(), &["line 1", "TableOptions::header = Some(false)"]),
        ("a,b\n".into(), &["no rows"]),
        ("a,a\n1,2\n".into(), &["\"a\"", "twice"]),
    ] {
        assert_refused(run(&mean(text, |_| ())), words);
    }
    let files = [file("a.csv", "x,y\n1,2\n"), file("b.csv", "x\n1\n")];
    assert_refused(
        run(&recipe("mean").input("X", Source::files(files).unwrap())),
        &["b.csv", "\"y\""],
    );
    assert_refused(
        run(&mean("age,b\n1,2\n", |_| ()).input("weights", Source::column("aeg"))),
        &["aeg", "age"],
    );
}

#[test]
fn each_aggregate_of_a_column_passes_over_its_missing_values() {
    let (rows, values) = (9000, normal(1, 3 * 9000));
    let is_missing = |at: usize| !at.is_multiple_of(3) && values[at].abs() < 0.4 * (at % 3) as f64;
    let line = |row: usize| {
        (3 * row..3 * row + 3)
            .map(|at| if is_missing(at) { "NA".into() } else { values[at].to_string() })
            .join(",")
    };
    let text = format!("a,b,c\n{}", (0..rows).map(line).join("\n"));
    for formula in [
        "count(X)",
        "min(X > 0)",
        "median(X)",
        "quantile(abs(X - median(X)), 0.3)",
        "variance(X) + mean(X) + sum(X * 2)",
        "trimmed_mean(X, 5)",
    ] {
        let alone = |column: usize| {
            let present = (column..3 * rows)
                .step_by(3)
                .filter(|&at| !is_missing(at))
                .map(|at| values[at])
                .collect_vec();
            result(&expression(formula).input("X", Source::numbers(&present)))[0]
        };
        let job = expression(formula).input("X", table("in.csv", &text));
        let plans = runtime().optimize(&job).unwrap().alternatives(12);
        for plan in plans {
            let pinned = job.clone().pinned(plan.pin());
            crate::assert_close(&result(&pinned), &(0..3).map(alone).collect_vec(), 1e-12);
        }
    }
}

#[test]
fn a_whole_row_with_a_missing_value_is_refused_or_dropped() {
    let text = "a,b,w\n3,4,1\n,1,1\n6,8,3\n1,1,\nnan,1,1\n";
    for body in [
        "output result = row_norm(X) * w",
        "output result = row_norm(X) * w + 0 * rows(X) + 0 * max(w)",
    ] {
        let job = program(&format!("input w: per_row\n{body}"))
            .input("X", table("in.csv", text))
            .input("w", Source::column("w"));
        assert_refused(run(&job), &["line 3", "\"a\"", "Job::missing(Missing::Drop)"]);
        assert_refused(run(&job.clone().missing(Missing::Drop)), &["line 6", "NaN"]);
        let outputs = run(&job.missing(Missing::Drop).non_finite(NonFinite::Drop)).unwrap();
        assert_eq!(outputs.values::<f64>("result").unwrap(), [5.0, 30.0]);
        let lines = outputs.report().dropped.iter().map(|name| name.rsplit(' ').next().unwrap());
        assert_eq!((lines.collect_vec(), outputs.report().dropped_count), (vec!["3", "5", "6"], 3));
    }
}

#[test]
fn weights_from_a_column_follow_the_rules_of_weights() {
    let job = |text| mean(text, |_| ()).input("weights", Source::column("w"));
    assert_eq!(result(&job("a,w\n1,1\nnan,0\n5,3\n")), [4.0]);
    assert_refused(run(&job("a,w\n1,1\n5,-3\n")), &["line 3", "negative"]);
    assert_refused(run(&job("a,w\n1,0\n")), &["zero"]);
}

#[test]
fn a_loop_parses_its_text_once_in_any_budget() {
    let text = format!(
        "a,b,c,d\n{}",
        normal(2, 160_000).chunks(4).map(|row| row.iter().join(",")).join("\n")
    );
    let job = program(
        "z = zeros(X)\nrepeat 8 { z = mean(X * sigmoid(dot(X, z) + 1)) }\noutput result = z",
    )
    .input("X", table("in.csv", &text));
    let run_in = |job: &Job<'_>, bytes| {
        Runtime::builder().memory(bytes).build().unwrap().optimize(job).unwrap().run().unwrap()
    };
    let (roomy, tight, parsing) = (
        run_in(&job, 64 << 20),
        run_in(&job, 1 << 20),
        run_in(&job.clone().constrain("cache=none".parse().unwrap()), 64 << 20),
    );
    let text_bytes = text.len() as u64;
    assert_eq!(
        (roomy.report().bytes_read, parsing.report().bytes_read),
        (text_bytes, 8 * text_bytes)
    );
    assert!((text_bytes + 1..=text_bytes + 9 * 8 * 160_000).contains(&tight.report().bytes_read));
    assert!(roomy.iter().eq(tight.iter()) && roomy.iter().eq(parsing.iter()));
}

#[test]
fn the_least_budget_of_a_table_will_do() {
    let text =
        format!("k,v\n{}", (0..30_000).map(|row| format!("k{},{row}", row % 5000)).join("\n"));
    let folder = TempDir::new().unwrap();
    for by in [Source::number(0.0), Source::column("k")] {
        let job = recipe("stats")
            .input("X", table("in.csv", &text))
            .input("by", by)
            .output("mean", Sink::file(folder.path().join("out.csv")));
        let attempt = |bytes| {
            Runtime::builder()
                .memory(bytes)
                .build()
                .unwrap()
                .optimize(&job)
                .and_then(|plan| plan.run())
        };
        let Err(aggplan::Error::Budget { least_bytes, .. }) = attempt(1000) else {
            panic!("it fits in 1,000 bytes")
        };
        assert!(least_bytes < 1 << 20);
        attempt(least_bytes).unwrap();
    }
}

#[test]
fn a_requirement_on_the_rows_is_held_against_their_true_number() {
    let text = "a\n".to_owned() + &"1\n".repeat(150_000) + &"1.000000001\n".repeat(1000);
    let job = |rows| {
        program(&format!(
            "n = rows(X)\nrequire(n == {rows}, \"there are {{n}}\")\noutput result = count(X)"
        ))
        .input("X", table("in.csv", &text))
    };
    assert_eq!(result(&job(151_000)), [151_000.0]);
    assert_refused(run(&job(7)), &["there are 151000"]);
}

#[test]
fn the_command_reads_and_writes_tables() {
    let folder = TempDir::new().unwrap();
    std::fs::write(
        folder.path().join("in.csv"),
        "name,x,@y\n=1+1,1,10\n\"a,b\",3,30\n-5,5,50\n=1+1,7,70\n",
    )
    .unwrap();
    let out = |script| {
        let done = shell(folder.path(), script);
        assert_eq!(done.status, 0, "{}", done.errors);
        done.out
    };
    assert_eq!(
        out("aggplan run stats in.csv -i by=@name -o count=out.csv; cat out.csv"),
        "name,x,'@y\n'=1+1,2,2\n\"a,b\",1,1\n-5,1,1\n"
    );
    assert_eq!(
        out("aggplan run mean - --columns x --json < in.csv"),
        "{\"result\": [4.0], \"@columns\": [\"x\"]}\n"
    );
    assert_eq!(
        out(
            "cat in.csv | aggplan run clipped_mean - --columns x -i base=0 -p bound=1 -o norms=out.tsv; cat out.tsv"
        ),
        "norms\n1.0\n3.0\n5.0\n7.0\n"
    );
    // Another table's columns are matched by their headers.
    let script = "printf '@y,x\\n70,7\\n10,1\\n' > start.csv; aggplan run kmeans in.csv -i start=start.csv -p k=2 -o out.csv; cat out.csv";
    assert_eq!(out(script), "x,'@y\n6.0,60.0\n2.0,20.0\n");
    assert!(
        shell(folder.path(), "aggplan run mean in.csv")
            .errors
            .contains("left out, as not numeric: \"name\"")
    );
}

#[test]
fn keys_that_look_alike_give_a_warning() {
    for (one, other) in [("Oslo", "oslo."), ("A1", "\u{ff21}\u{ff11}")] {
        let stack = table("in.csv", format!("site,v\n{one},1\n{other},2\n"));
        let job = recipe("stats").input("X", stack).input("by", Source::column("site"));
        let warnings = run(&job).unwrap().report().warnings.join("\n");
        assert!(warnings.contains("are two groups"), "{warnings}");
    }
}

#[test]
fn a_table_that_is_counted_for_a_requirement_follows_the_same_rules() {
    // The rows grow longer, so their number is not what the first ones suggest.
    let lines = (0..100_000).map(|row| format!("{row},{}", row % 7)).join("\n");
    let counted = |last: &str, formula: &str| {
        let body = format!("require(rows(X) == 100001, \"no\")\noutput result = {formula}");
        let text = format!("a,b\n{lines}\n{last}\n");
        program(&body).input("X", table("in.csv", text)).missing(Missing::Drop)
    };
    assert_eq!(result(&counted("1,NA", "count(X)")), [100_001.0, 100_000.0]);
    assert_refused(run(&counted("9007199254740993,1", "exact_sum(X)")), &["not be exact"]);
}

#[test]
fn a_program_can_ask_for_complete_rows() {
    let gappy = |job: Job<'static>| job.input("X", table("t.csv", "a,b\n1,10\n2,\n6,10\n"));
    for job in [
        recipe("linear"),
        recipe("trimmed_mean").param("trim_fraction", 0.4),
        recipe("task_arithmetic").input("base", Source::number(0.0)).param("normalize", true),
    ] {
        let job = gappy(job);
        assert_refused(run(&job), &["t.csv", "missing"]);
        assert_eq!(result(&job.missing(Missing::Drop)), [3.5, 10.0]);
    }
    assert_eq!(result(&gappy(recipe("trimmed_mean").param("trim_count", 0))), [3.0, 10.0]);
}
