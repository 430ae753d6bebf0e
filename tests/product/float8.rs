//! Weights in f8 are decoded and scaled before anything is combined.

use std::{
    fs,
    path::{Path, PathBuf},
};

use aggplan::{DType, Mismatch, NonFinite, Sink, Source};
use itertools::Itertools;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_refused, pytorch::values, recipe, result, run, samples::sample};

/// The code of 1.5 in E4M3.
const ONE_AND_A_HALF: u8 = 0x3c;

#[derive(Clone)]
struct Stored {
    name: &'static str,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

fn codes(name: &'static str, shape: &[usize]) -> Stored {
    let bytes = vec![ONE_AND_A_HALF; shape.iter().product()];
    Stored { name, dtype: Dtype::F8_E4M3, shape: shape.into(), bytes }
}

fn singles(name: &'static str, shape: &[usize], values: &[f32]) -> Stored {
    let bytes = bytemuck::cast_slice(values).into();
    Stored { name, dtype: Dtype::F32, shape: shape.into(), bytes }
}

fn serialized(tensors: &[Stored]) -> Vec<u8> {
    let views = tensors
        .iter()
        .map(|it| (it.name, TensorView::new(it.dtype, it.shape.clone(), &it.bytes).unwrap()));
    safetensors::serialize(views, None).unwrap()
}

fn file(tensors: &[Stored]) -> PathBuf {
    crate::file("f8.safetensors", serialized(tensors))
}

/// A folder with each tensor in a shard of its own.
fn model(config: &Value, tensors: &[Stored]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut index = json!({});
    for tensor in tensors {
        let shard = format!("{}.safetensors", tensor.name);
        fs::write(folder.path().join(&shard), serialized(std::slice::from_ref(tensor))).unwrap();
        index["weight_map"][tensor.name] = shard.into();
    }
    fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    fs::write(folder.path().join("config.json"), format!("{config:#}")).unwrap();
    folder
}

fn in_blocks(size: [usize; 2]) -> Value {
    json!({ "quantization_config": { "quant_method": "fp8", "weight_block_size": size } })
}

fn read(path: impl AsRef<Path>) -> Value {
    values(Source::file(&path).unwrap())
}

#[track_caller]
fn assert_unread(path: impl AsRef<Path>, words: &[&str]) {
    assert_refused(Source::file(&path).and_then(|it| run(&recipe("sum").input("X", it))), words);
}

#[test]
fn each_format_has_its_own_range_and_its_own_nan() {
    let bytes = vec![0x01, 0x7c, 0x7e, 0x7f, 0x80, 0xc0];
    let nan = f64::NAN;
    let two_to = |power| 2f64.powi(power);
    for (dtype, expected) in [
        (Dtype::F8_E4M3, [two_to(-9), 384.0, 448.0, nan, 0.0, -2.0]),
        (Dtype::F8_E5M2, [two_to(-16), f64::INFINITY, nan, nan, 0.0, -2.0]),
        (Dtype::F8_E4M3FNUZ, [two_to(-10), 192.0, 224.0, 240.0, nan, -1.0]),
        (Dtype::F8_E5M2FNUZ, [two_to(-17), 32768.0, 49152.0, 57344.0, nan, -1.0]),
        (Dtype::F8_E8M0, [two_to(-126), 0.125, 0.5, 1.0, 2.0, two_to(65)]),
    ] {
        let path = file(&[Stored { name: "w", dtype, shape: vec![6], bytes: bytes.clone() }]);
        let sum = recipe("sum").input("X", Source::file(path).unwrap());
        let found = result(&sum.non_finite(NonFinite::Keep));
        let is_same = |(one, other): (&f64, f64)| *one == other || one.is_nan() && other.is_nan();
        assert!(found.iter().zip_eq(expected).all(is_same), "{dtype}: {found:?}");
    }
}

#[test]
fn every_value_gets_the_scale_of_its_block() {
    let scales = (1..=2 * 34 * 15).map(|it| it as f32 / 7.0).collect_vec();
    let tensors = [
        codes("experts.up", &[2, 100, 101]),
        singles("experts.up_scale_inv", &[2, 34, 15], &scales),
    ];
    let folder = model(&in_blocks([3, 7]), &tensors);
    let places = itertools::iproduct!(0..2, 0..100, 0..101);
    let expected = places
        .map(|(expert, row, column)| {
            f64::from(1.5 * scales[(expert * 34 + row / 3) * 15 + column / 7])
        })
        .collect_vec();
    let mean = recipe("mean").input("X", Source::file(&folder).unwrap()).dtype(DType::F32);
    assert_eq!(result(&mean), expected);
    assert_eq!(result(&mean.constrain("block=4096".parse().unwrap())), expected);
}

#[test]
fn scales_for_rows_and_for_tensors_need_no_config() {
    let by_rows = json!({ "up.weight": [0.0, 4.0, 8.0, 12.0, 0.5, 1.5, 2.5, 3.5] });
    assert_eq!(read(sample("pytorch/float8.pt")), by_rows);
    assert_eq!(read(sample("safetensors/float8.safetensors")), by_rows);
    let exponent =
        Stored { name: "a.weight_scale", dtype: Dtype::U8, shape: vec![], bytes: vec![129] };
    let path = file(&[codes("a.weight", &[1, 2]), exponent, singles("a.input_scale", &[], &[9.0])]);
    assert_eq!(read(path), json!({ "a.weight": [6.0, 6.0] }));
}

#[test]
fn a_result_is_the_model_before_it_was_quantized() {
    let mut config = json!({ "torch_dtype": "float16", "text_config": in_blocks([2, 2]) });
    config["quantization_config"] = config["text_config"]["quantization_config"].clone();
    let tensors = [
        codes("up.weight", &[1, 3]),
        singles("up.weight_scale_inv", &[1, 2], &[2.0, 4.0]),
        codes("head.weight", &[1, 1]),
        singles("head.weight_scale_inv", &[1, 1], &[6.0]),
        singles("gate.bias", &[1], &[0.25]),
    ];
    let folder = model(&config, &tensors);
    let outer = TempDir::new().unwrap();
    let out = outer.path().join("out");
    let mean = recipe("mean").input("X", Source::file(&folder).unwrap()).exclude("head.*");
    let mean = mean.output("result", Sink::folder(&out)).output("result", Sink::memory());
    let outputs = run(&mean).unwrap();
    let dtypes = outputs.get("result").unwrap().tensors().iter().map(|it| (it.name(), it.dtype()));
    assert_eq!(
        dtypes.sorted().collect_vec(),
        [("gate.bias", DType::F32), ("head.weight", DType::F16), ("up.weight", DType::F16)]
    );
    let expected =
        json!({ "gate.bias": [0.25], "head.weight": [9.0], "up.weight": [3.0, 3.0, 6.0] });
    assert_eq!(read(&out), expected);
    let written: Value =
        serde_json::from_slice(&fs::read(out.join("config.json")).unwrap()).unwrap();
    assert_eq!(written, json!({ "torch_dtype": "float16", "text_config": {} }));
}

#[test]
fn rows_that_come_from_the_base_have_its_scales() {
    let config = in_blocks([1, 1]);
    let of_rows = |scales: &[f32]| {
        let shape = [scales.len(), 1];
        model(&config, &[codes("a.weight", &shape), singles("a.weight_scale_inv", &shape, scales)])
    };
    let short = of_rows(&[2.0]);
    let base = of_rows(&[4.0, 6.0]);
    let mean = recipe("mean").input("X", Source::file(&short).unwrap());
    let mean = mean.input("base", Source::file(&base).unwrap()).mismatch(Mismatch::Base);
    assert_eq!(result(&mean), [3.0, 9.0]);
}

#[test]
fn codes_whose_scales_are_not_understood_are_refused() {
    let weight = || codes("a.weight", &[5, 4]);
    let grid = || singles("a.weight_scale_inv", &[2, 2], &[1.0; 4]);
    let one = |name| singles(name, &[], &[1.0]);
    assert_unread(model(&in_blocks([4, 2]), &[weight()]), &["\"a.weight\"", "no scales"]);
    assert_unread(model(&in_blocks([2, 2]), &[weight(), grid()]), &["blocks of [2, 2]"]);
    assert_unread(model(&in_blocks([2, 2]), &[one("a.weight"), grid()]), &["no tensor in f8"]);
    assert_unread(file(&[weight(), grid()]), &["f8.safetensors", "weight_block_size"]);
    assert_unread(file(&[weight(), one("a.scale_weight")]), &["\"a.scale_weight\""]);
    let shifted = [weight(), one("a.weight_scale"), one("a.weight_zero_point")];
    assert_unread(file(&shifted), &["\"a.weight_zero_point\""]);

    let of_type = |name: &str| {
        let groups =
            json!({ "0": { "weights": { "type": name, "num_bits": 8, "strategy": "tensor" } } });
        let config = json!({ "quant_method": "compressed-tensors", "config_groups": groups });
        model(&json!({ "quantization_config": config }), &[weight(), one("a.weight_scale")])
    };
    assert_eq!(read(of_type("float"))["a.weight"][0], 1.5);
    assert_unread(of_type("int"), &["quantized", "quantization_config"]);
}
