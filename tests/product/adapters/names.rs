//! Models whose layers transformers renames or fuses as it loads them.

use std::fs;

use aggplan::{Job, Sink, Source};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{PREFIX, Pair, Shelf, assert_folds, random, source, stored, tensors};
use crate::{assert_refused, recipe, run};

/// A `model_type`, and a layer in the files and in the loaded model.
const RENAMED: [[&str; 3]; 5] = [
    ["gemma3", "language_model.model.layers.0.q", "model.language_model.layers.0.q"],
    ["llava", "vision_tower.vision_model.encoder.q", "model.vision_tower.encoder.q"],
    ["qwen2_5_vl", "model.layers.0.q", "model.language_model.layers.0.q"],
    ["gpt_neox", "embed_out", "lm_head"],
    ["vit", "vit.encoder.layer.0.attention.output.dense", "vit.layers.0.attention.o_proj"],
];

fn written_config(shelf: &Shelf, job: Job<'_>) -> Value {
    run(&job.output("result", Sink::folder(shelf.path("out")))).unwrap();
    serde_json::from_slice(&fs::read(shelf.path("out/adapter_config.json")).unwrap()).unwrap()
}

#[test]
fn an_adapter_folds_into_its_base_whichever_has_the_old_names() {
    let weight = random(9, 6, 5);
    let pair = Pair::new(1, [6, 5], 8);
    for [model_type, old, new] in RENAMED {
        for (in_base, in_adapter) in [old, new].into_iter().cartesian_product([old, new]) {
            let shelf = Shelf::new();
            let name = format!("{in_base}.weight");
            let config = json!({ "model_type": model_type });
            let base = shelf.model("base", config, &[stored(&name, &weight)]);
            let adapter = shelf.adapter("lora", json!({}), &pair.of(in_adapter));
            assert_folds(&adapter, &base, &[(&name, &weight + pair.product())]);
        }
    }
}

#[test]
fn without_a_base_two_names_of_one_module_are_refused() {
    for [_, old, new] in RENAMED {
        let shelf = Shelf::new();
        let adapter = |name| shelf.adapter(name, json!({}), &Pair::new(1, [6, 5], 8).of(name));
        let rows = Source::files([old, new].map(adapter)).unwrap();
        assert_refused(run(&recipe("mean").input("X", rows)), &["only the base model can match"]);
    }
}

#[test]
fn an_extracted_adapter_has_the_names_of_the_loaded_model() {
    let shelf = Shelf::new();
    let model = |name, model_type: &str, seed| {
        let names = ["language_model.model.embed_tokens.weight", "vision_tower.q.weight"];
        let config = json!({ "model_type": model_type });
        source(&shelf.model(name, config, &names.map(|it| stored(it, &random(seed, 4, 4)))))
    };
    let extracted = |model_type| {
        let job = recipe("mean").input("X", model("tuned", model_type, 1)).rank(2);
        let outputs = run(&job.input("base", model("base", model_type, 2))).unwrap();
        tensors(&outputs).keys().map(|name| name.replace(PREFIX, "")).collect_vec()
    };
    let expected = [
        "model.language_model.embed_tokens.weight",
        "model.vision_tower.q.lora_A.weight",
        "model.vision_tower.q.lora_B.weight",
    ];
    assert_eq!(extracted("gemma3"), expected);
    assert_eq!(extracted("llama4")[0], "language_model.model.embed_tokens.weight");
}

#[test]
fn experts_and_their_router_are_targets_by_their_last_names() {
    let shelf = Shelf::new();
    let model = |name, seed| {
        let layers = [("m.q", 4), ("m.gate", 2), ("m.experts.0.w1", 4), ("m.experts.1.w1", 4)];
        let layer = |(path, rows)| stored(&format!("{path}.weight"), &random(seed, rows, 4));
        source(&shelf.model(name, json!({}), &layers.map(layer)))
    };
    let job = recipe("mean").input("X", model("tuned", 1)).input("base", model("base", 2));
    let config = written_config(&shelf, job.rank(4));
    let targets = config["target_modules"].as_array().unwrap().iter().filter_map(Value::as_str);
    assert_eq!(targets.sorted().collect_vec(), ["gate", "m.q", "w1"]);
    assert_eq!(config["rank_pattern"], json!({ r"gate(\.weight)?": 2 }));
    let router = random(1, 2, 4);
    assert_folds(&shelf.path("out"), &shelf.path("base"), &[("m.gate.weight", router)]);
}

#[test]
fn a_result_keeps_the_short_targets_of_its_inputs_where_it_has_all_their_layers() {
    let shelf = Shelf::new();
    let pair = Pair::new(1, [12, 10], 8);
    let factors = [pair.of("m.0.q"), pair.of("m.1.q")].concat();
    let job = |config| recipe("mean").input("X", source(&shelf.adapter("lora", config, &factors)));
    let targets = |job| written_config(&shelf, job)["target_modules"].clone();
    let listed = json!({ "target_modules": ["q"] });
    assert_eq!(targets(job(listed.clone())), json!(["q"]));
    assert_eq!(targets(job(listed).exclude("m.1.*")), json!(["m.0.q"]));
    let restricted = json!({ "target_modules": ["q"], "layers_to_transform": [0, 1] });
    assert_eq!(targets(job(restricted)), json!(["m.0.q", "m.1.q"]));
}

#[test]
fn the_tied_head_of_a_model_with_towers_keeps_its_values_beside_a_saved_embedding() {
    let shelf = Shelf::new();
    let [weight, old, new] = [1, 2, 3].map(|seed| random(seed, 6, 5));
    let config = json!({
        "model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "text_config": {},
    });
    let embedding = "language_model.model.embed_tokens.weight";
    let base = shelf.model("base", config, &[stored(embedding, &old), stored("q.weight", &weight)]);
    let mut held = Pair::new(1, [6, 5], 8).of("q");
    held.push(stored(&format!("{PREFIX}model.language_model.embed_tokens.weight"), &new));
    let adapter = shelf.adapter("lora", json!({ "modules_to_save": ["embed_tokens"] }), &held);
    assert_folds(&adapter, &base, &[(embedding, new), ("lm_head.weight", old)]);
}
