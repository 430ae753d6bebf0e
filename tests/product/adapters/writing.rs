//! Results that are written as adapters.

use std::fs;

use aggplan::{Constraint, DType, Rank, Sink, Source};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    FORMATS, Matrix, PREFIX, Pair, Shelf, assert_same, matrix, on_products, pairs, product, random,
    rank, source, stored, tensors, truncated,
};
use crate::{
    assert_close, assert_refused, recipe, run,
    support::{floats, tensor},
};

#[test]
fn an_exact_adapter_has_the_rank_that_it_needs_and_all_targets() {
    let shelf = Shelf::new();
    let [one, other] = [(1, 2), (2, 3)].map(|(seed, rank)| Pair::new(seed, [12, 10], rank));
    let first = shelf.adapter(
        "first",
        json!({ "r": 2, "lora_alpha": 4, "task_type": "CAUSAL_LM" }),
        &one.of("q"),
    );
    let second = shelf.adapter(
        "second",
        json!({ "r": 3, "lora_alpha": 3 }),
        &[other.of("q"), other.of("v")].concat(),
    );
    let out = shelf.path("out");
    let job = recipe("mean").input("X", Source::files([&first, &second, &second]).unwrap());
    // The second run replaces the first one's folder.
    for _ in 0..2 {
        run(&job.clone().output("result", Sink::folder(&out))).unwrap();
    }
    let config: Value =
        serde_json::from_slice(&fs::read(out.join("adapter_config.json")).unwrap()).unwrap();
    assert_eq!(config["target_modules"], json!(["q", "v"]));
    assert_eq!(config["task_type"], "CAUSAL_LM");
    let again = run(&recipe("mean").input("X", source(&out))).unwrap();
    assert_eq!([rank(&again, "q"), rank(&again, "v")], [5, 3]);
    assert_same(&product(&again, "q"), &((one.product() + other.product()) * (2.0 / 3.0)));
    assert_same(&product(&again, "v"), &(other.product() * (2.0 / 3.0)));

    let largest = run(&job.clone().rank(Rank::Max)).unwrap();
    assert_eq!([rank(&largest, "q"), rank(&largest, "v")], [3, 3]);
    let model = shelf.model("model", json!({}), &[stored("q.weight", &one.product())]);
    assert_refused(run(&job.output("result", Sink::folder(model))), &["not part of an adapter"]);
}

#[test]
fn a_rank_gives_the_best_approximation_and_says_what_is_lost() {
    let shelf = Shelf::new();
    // The second is wide enough for Lanczos' method.
    for shape in [[20, 16], [60, 700]] {
        let pairs = pairs(3, shape, 4);
        let products = pairs.iter().map(Pair::product).collect_vec();
        for job in [recipe("mean"), recipe("median")] {
            let whole = matrix(&on_products(&job, &products).get("result").unwrap().tensors()[0]);
            let best = truncated(&whole, 5);
            let outputs = run(&job.input("X", shelf.plain(&pairs)).rank(5)).unwrap();
            assert!((product(&outputs, "q") - &best).amax() < 1e-4 * best.amax());
            assert_close(
                &[outputs.report().lost.unwrap()],
                &[(&whole - best).norm() / whole.norm()],
                1e-6,
            );
            assert!(outputs.report().notices[0].contains("has lost"));
        }
    }
    let rows = shelf.plain(&pairs(3, [20, 16], 4));
    assert_refused(
        run(&recipe("median").input("X", rows)),
        &["not of low rank", "base", "Job::rank"],
    );
}

#[test]
fn an_adapter_that_adds_nothing_can_still_be_trained() {
    let shelf = Shelf::new();
    let fresh = Pair { up: Matrix::zeros(12, 3), ..Pair::new(1, [12, 10], 3) };
    for format in FORMATS {
        let job = recipe("mean").input("X", shelf.plain(&[fresh.clone(), fresh.clone()]));
        let outputs = run(&job.rank(Rank::Max).constrain(Constraint::Format(format))).unwrap();
        let down = matrix(tensors(&outputs)[&*format!("{PREFIX}q.lora_A.weight")]);
        assert_same(&(&down * down.transpose()), &Matrix::identity(3, 3));
        assert_eq!(product(&outputs, "q").amax(), 0.0);
    }
}

#[test]
fn a_whole_model_becomes_an_adapter_of_its_changes() {
    let shelf = Shelf::new();
    let weight = random(9, 12, 10);
    let change = Pair::new(1, [12, 10], 2).product();
    let model = |name, q: &Matrix, norm: f64| {
        let norm = tensor("norm.weight", DType::F32, &[2], &[norm; 2]);
        shelf.model(name, json!({}), &[stored("q.weight", q), stored("k.weight", &weight), norm])
    };
    let job = recipe("mean").input("X", source(&model("tuned", &(&weight + &change), 2.0))).rank(2);
    assert_refused(run(&job), &["base"]);
    let outputs = run(&job.input("base", source(&model("base", &weight, 1.0)))).unwrap();
    assert_same(&product(&outputs, "q"), &change);
    assert_eq!(floats(tensors(&outputs)["base_model.model.norm.weight"]), [2.0; 2]);
    assert_eq!(tensors(&outputs).len(), 3);
}

#[test]
fn whole_tensors_without_a_base_are_averaged_or_refused() {
    let shelf = Shelf::new();
    let frozen = random(8, 7, 4);
    let adapter = |name, seed: u64, has_embedding: bool| {
        let mut tensors = Pair::new(seed, [4, 4], 8).of("q");
        tensors.push(stored(&format!("{PREFIX}score.weight"), &random(seed, 2, 4)));
        if has_embedding {
            let wte = format!("{PREFIX}wte");
            tensors.extend(
                Pair::new(seed, [4, 7], 8).named(&wte, ["lora_embedding_A", "lora_embedding_B"]),
            );
            tensors.push(stored(&format!("{wte}.base_layer.weight"), &frozen));
        }
        shelf.adapter(name, json!({ "modules_to_save": ["score"] }), &tensors)
    };
    let rows = Source::files([adapter("a", 1, true), adapter("b", 2, false)]).unwrap();
    let outputs = run(&recipe("mean").input("X", rows.clone())).unwrap();
    let of = |name: &str| matrix(tensors(&outputs)[&*format!("{PREFIX}{name}")]);
    assert_same(&of("score.weight"), &((random(1, 2, 4) + random(2, 2, 4)) / 2.0));
    assert_eq!(of("wte.base_layer.weight"), frozen);
    let half = Pair::new(1, [4, 7], 8).product() / 2.0;
    assert_same(&(of("wte.lora_embedding_B") * of("wte.lora_embedding_A")), &half);

    let job = recipe("task_arithmetic").input("X", rows);
    assert_refused(run(&job), &["score.weight", "base", "exclude"]);
    let outputs = run(&job.exclude("score.*")).unwrap();
    assert!(tensors(&outputs).keys().all(|name| !name.contains("score")));
}

#[test]
fn the_head_of_an_untied_fine_tune_is_a_module_of_its_own() {
    let shelf = Shelf::new();
    let tensors = |seed| {
        let names = ["embed_tokens.weight", "q.weight", "lm_head.weight"];
        Vec::from_iter(
            names.iter().zip(seed..).map(|(name, seed)| stored(name, &random(seed, 4, 4))),
        )
    };
    let base = shelf.model("base", json!({ "tie_word_embeddings": true }), &tensors(0)[..2]);
    let tuned = shelf.model("tuned", json!({ "tie_word_embeddings": false }), &tensors(3));
    let job = recipe("mean").input("X", source(&tuned)).input("base", source(&base));
    run(&job.rank(Rank::Of(4)).output("result", Sink::folder(shelf.path("out")))).unwrap();
    let config = fs::read_to_string(shelf.path("out/adapter_config.json")).unwrap();
    let config: Value = serde_json::from_str(&config).unwrap();
    assert_eq!(config["modules_to_save"], json!(["lm_head"]));
    assert_eq!(config["ensure_weight_tying"], Value::Null);
}
