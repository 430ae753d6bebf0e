//! Replays the cases of Google's federated-compute tests, which are kept outside the repository.
//!
//! `AGGPLAN_FEDERATED_CASES=FILE cargo test -- --ignored` runs it.

use std::collections::HashMap;

use aggplan_aggregators::{
    Aggregator, CheckpointAggregator, DType, Error, ErrorKind, Intrinsic, Registry, Result, Tensor,
    TensorSpec,
};
use serde_json::Value;

/// Where we differ on purpose: the case, and what each of its steps gives here.
const OUR_OWN: [(&str, &str); 1] = [("wmean_integer_values", "OK")];

fn each<T>(list: &Value, of: impl Fn(&Value) -> T) -> Vec<T> {
    list.as_array().unwrap().iter().map(of).collect()
}

fn dtype(of: &Value) -> DType {
    let names = [
        ("float", DType::F32),
        ("double", DType::F64),
        ("int32", DType::I32),
        ("int64", DType::I64),
        ("string", DType::String),
    ];
    names.iter().find(|it| of["dtype"] == it.0).unwrap().1
}

fn tensor(of: &Value) -> Tensor {
    let (shape, values) = (each(&of["shape"], |it| it.as_u64().unwrap() as usize), &of["values"]);
    let tensor = match dtype(of) {
        DType::F32 => Tensor::new(&shape, &each(values, |it| it.as_f64().unwrap() as f32)),
        DType::F64 => Tensor::new(&shape, &each(values, |it| it.as_f64().unwrap())),
        DType::I32 => Tensor::new(&shape, &each(values, |it| it.as_i64().unwrap() as i32)),
        DType::I64 => Tensor::new(&shape, &each(values, |it| it.as_i64().unwrap())),
        _ => Tensor::of_strings(&shape, &each(values, |it| it.as_str().unwrap().to_owned())),
    };
    tensor.unwrap().named(of["name"].as_str().unwrap_or_default())
}

fn intrinsic(of: &Value) -> Intrinsic {
    let spec = |of: &Value| {
        let mut spec = TensorSpec::new(of["name"].as_str().unwrap(), dtype(of), &[]);
        spec.shape = each(&of["shape"], |it| it.as_u64().map(|length| length as usize));
        spec
    };
    let mut made = Intrinsic::new(of["uri"].as_str().unwrap());
    (made.inputs, made.outputs) = (each(&of["inputs"], spec), each(&of["outputs"], spec));
    (made.parameters, made.nested) =
        (each(&of["parameters"], tensor), each(&of["nested"], intrinsic));
    made
}

enum Subject {
    /// It is empty once Rust would forbid its use.
    Tensor(Option<Aggregator>),
    Checkpoint(CheckpointAggregator),
}

fn consumed() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "it was moved")
}

impl Subject {
    fn new(level: &Value, intrinsic: &Intrinsic, state: Option<&[u8]>) -> Result<Self> {
        let (registry, intrinsic) = (&Registry::default(), intrinsic.clone());
        Ok(match (level == "checkpoint", state) {
            (false, None) => Self::Tensor(Some(registry.create(intrinsic)?)),
            (false, Some(state)) => Self::Tensor(Some(registry.deserialize(intrinsic, state)?)),
            (true, None) => Self::Checkpoint(CheckpointAggregator::new(registry, [intrinsic])?),
            (true, Some(state)) => {
                Self::Checkpoint(CheckpointAggregator::deserialize(registry, [intrinsic], state)?)
            }
        })
    }

    fn live(&mut self) -> Result<&mut Aggregator> {
        if let Self::Tensor(Some(aggregator)) = self { Ok(aggregator) } else { Err(consumed()) }
    }

    fn take(&mut self) -> Result<Aggregator> {
        if let Self::Tensor(aggregator) = self { aggregator.take() } else { None }
            .ok_or_else(consumed)
    }
}

/// The rows of some reports, without the keys that are hidden.
fn rows(reports: &[Vec<Tensor>], is_ordered: bool) -> Vec<Vec<Vec<u8>>> {
    let of_report = |report: &Vec<Tensor>| {
        let row = |row| {
            report.iter().map(|column| column.elements().nth(row).unwrap().to_vec()).collect()
        };
        (0..report[0].elements().len()).map(row).collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = reports.iter().flat_map(of_report).collect();
    if !is_ordered {
        rows.sort();
    }
    rows
}

fn compare(reports: &[Vec<Tensor>], step: &Value, id: &Value) {
    if !step["outputs"].is_null() {
        let (expected, is_ordered) =
            ([each(&step["outputs"], tensor)], step["row_order"] == "exact");
        let kinds = |report: &[Tensor]| {
            report.iter().map(|it| (it.dtype(), it.shape().len())).collect::<Vec<_>>()
        };
        assert!(
            reports.iter().all(|report| kinds(report) == kinds(&expected[0])),
            "{id}: {reports:?}"
        );
        assert_eq!(rows(reports, is_ordered), rows(&expected, is_ordered), "{id}");
    }
}

fn apply(
    case: &Value,
    step: &Value,
    all: &mut HashMap<String, (Intrinsic, Subject)>,
) -> Result<()> {
    let (name, level, id) = (step["agg"].to_string(), &case["level"], &case["id"]);
    if !step["intrinsic"].is_null() {
        let byte =
            |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).unwrap(), 16).unwrap();
        let (made, state) = (
            intrinsic(&step["intrinsic"]),
            step["state_hex"]
                .as_str()
                .map(|hex| hex.as_bytes().chunks(2).map(byte).collect::<Vec<_>>()),
        );
        return Subject::new(level, &made, state.as_deref())
            .map(|subject| _ = all.insert(name, (made, subject)));
    }
    let other = all.get_mut(&step["other"].to_string()).map(|other| other.1.take());
    let (made, subject) = all.get_mut(&name).unwrap();
    match (step["op"].as_str().unwrap(), &mut *subject) {
        ("accumulate", Subject::Checkpoint(aggregator)) => {
            let specs =
                made.inputs.iter().chain(made.nested.iter().flat_map(|nested| &nested.inputs));
            aggregator.accumulate(
                &each(&step["tensors"], tensor)
                    .into_iter()
                    .zip(specs)
                    .map(|(it, spec)| it.named(&spec.name))
                    .collect::<Vec<_>>(),
            )?;
        }
        ("accumulate", _) => subject.live()?.accumulate(&each(&step["tensors"], tensor))?,
        ("merge", _) => subject.live()?.merge(other.unwrap()?)?,
        ("roundtrip", Subject::Checkpoint(aggregator)) => {
            *subject = Subject::new(level, made, Some(&aggregator.serialize()?))?
        }
        ("roundtrip", _) => {
            *subject = Subject::new(level, made, Some(&subject.live()?.serialize()))?
        }
        ("num_inputs", Subject::Checkpoint(aggregator)) => {
            assert_eq!(step["value"], aggregator.input_count()?, "{id}")
        }
        ("num_inputs", _) => assert_eq!(step["value"], subject.live()?.input_count(), "{id}"),
        ("can_report", _) => {
            assert_eq!(step["value"], subject.live().is_ok_and(|it| it.can_report()), "{id}")
        }
        ("report", Subject::Checkpoint(aggregator)) => compare(&[aggregator.report()?], step, id),
        ("report", _) => compare(&[subject.take()?.report()?], step, id),
        ("partition_report", _) => {
            let states = subject.live()?.partition(step["partitions"].as_u64().unwrap() as usize)?;
            let reports =
                states.iter().map(|state| Subject::new(level, made, Some(state))?.take()?.report());
            compare(&reports.collect::<Result<Vec<_>>>()?, step, id);
        }
        (other, _) => panic!("{id} has the step {other}"),
    }
    Ok(())
}

#[test]
#[ignore = "it needs the file of cases"]
fn every_case_passes_with_and_without_serializing() {
    let path = std::env::var("AGGPLAN_FEDERATED_CASES").unwrap();
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 40);
    for (case, skipped) in cases.iter().flat_map(|case| [(case, ""), (case, "roundtrip")]) {
        let mut all = HashMap::new();
        for step in case["steps"].as_array().unwrap().iter().filter(|step| step["op"] != skipped) {
            let outcome = apply(case, step, &mut all);
            let found = outcome.as_ref().map_or_else(
                |error| format!("{:?}", error.kind()).to_uppercase(),
                |()| "OK".into(),
            );
            let expected = OUR_OWN
                .iter()
                .find(|it| case["id"] == it.0)
                .map_or(step["expect"].as_str().unwrap(), |it| it.1);
            assert_eq!(
                found,
                expected.replace('_', ""),
                "{}, {}: {outcome:?}",
                case["id"],
                step["op"]
            );
        }
    }
}
