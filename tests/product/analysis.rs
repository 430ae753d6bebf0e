//! `explain --analyze`: what a run took, beside the estimates.

use std::{fs, path::Path};

use aggplan::{ExplainFormat, Source};
use serde_json::Value;

use crate::{
    command::{clients, shell},
    recipe, runtime,
};

fn analyzed(folder: &Path, arguments: &str) -> Value {
    let done = shell(folder, &format!("aggplan explain {arguments} --analyze --format json"));
    serde_json::from_str(&done.out).unwrap_or_else(|_| panic!("{}", done.errors))
}

#[test]
fn each_part_is_measured_and_stays_under_its_estimate() {
    let folder = clients(&[1.0, 2.0, 7.0]);
    let steps = "z = mean(X)\nrepeat 4 { z = mean(X, weights = 1 / (1 + row_norm(X - z))) }";
    fs::write(folder.path().join("p.agg"), format!("input X: stack\n{steps}\noutput z = z"))
        .unwrap();
    let job = "p.agg c* --constrain rewrite=off,cache=none";
    let plan = analyzed(folder.path(), &format!("{job} -o out.safetensors"));
    assert!(folder.path().join("out.safetensors").exists());
    assert_eq!(plan["loops"][0]["measured"]["runs"], 4);
    let nodes = ["passes", "steps"].iter().flat_map(|key| plan[key].as_array().unwrap());
    let (mut seconds, mut bytes) = (0.0, 0.0);
    for node in nodes {
        let (measured, runs) = (&node["measured"], node["runs"].as_f64().unwrap());
        assert_eq!(measured["runs"].as_f64(), Some(runs));
        assert_eq!(measured["bytes_read"], node["estimated_bytes_read"]);
        assert!(
            (1..=node["peak_bytes"].as_u64().unwrap())
                .contains(&measured["peak_bytes"].as_u64().unwrap()),
            "{node}"
        );
        seconds += runs * measured["seconds"].as_f64().unwrap();
        bytes += runs * measured["bytes_read"].as_f64().unwrap();
    }
    assert!(0.0 < seconds && seconds <= plan["measured"]["seconds"].as_f64().unwrap());
    assert_eq!(plan["measured"]["bytes_read"].as_f64(), Some(bytes));
}

#[test]
fn a_staging_is_measured_and_the_plan_after_it_is_shown() {
    let (folder, table) = (clients(&[]), "k,x\na,1\nb,2\na,3\n");
    fs::write(folder.path().join("t.csv"), table).unwrap();
    let plan = analyzed(folder.path(), "stats t.csv -i by=@k --why");
    assert_eq!(plan["staging"]["measured"]["runs"], 1);
    assert!(plan["inputs"][0]["summary"].as_str().unwrap().starts_with("3 x 1"));
    assert!(plan["runners_up"].is_array());
}

#[test]
fn every_format_shows_it_and_a_failure_shows_no_plan() {
    let folder = clients(&[1.0, 2.0, f64::NAN]);
    for (format, word) in [("text", "\n  took "), ("dot", "\\ntook "), ("html", "\"measured\"")] {
        let explain = |more| {
            shell(
                folder.path(),
                &format!("aggplan explain mean c000* c001* --format {format} {more}"),
            )
            .out
        };
        assert!(explain("--analyze").contains(word) && !explain("").contains(word), "{format}");
    }
    let failed = shell(folder.path(), "aggplan explain mean c* --analyze");
    assert!(failed.status == 1 && failed.out.is_empty() && failed.errors.contains("c002"));
}

#[test]
fn memory_is_not_reported_unless_the_meter_is_the_allocator() {
    let job = recipe("mean").input("X", Source::rows(&[[1.0], [2.0]]));
    let plan = runtime().optimize(&job).unwrap();
    let outputs = plan.run_with(&[&aggplan::Meter::new()]).unwrap();
    let shown: Value = serde_json::from_str(
        &plan.explanation().measured(outputs.report()).format(ExplainFormat::Json).to_string(),
    )
    .unwrap();
    assert_eq!(
        (&shown["measured"]["runs"], &shown["measured"]["peak_bytes"]),
        (&1.into(), &Value::Null)
    );
}
