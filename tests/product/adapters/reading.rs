//! What the files of an adapter stand for.

use std::{fs, path::Path};

use aggplan::{Adapters, Configuration, DType, Job, Rank, Sink, Source};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    Matrix, PREFIX, Pair, Shelf, assert_folds, assert_same, matrix, pairs, random, source, stored,
    tensors,
};
use crate::{
    assert_refused, recipe, run, runtime,
    support::{floats, safetensors, tensor},
};

#[test]
fn scales_follow_the_config() {
    let shelf = Shelf::new();
    let weight = random(9, 6, 5);
    let names = ["m.0.q", "m.1.q", "m.1.xq"];
    let base =
        shelf.model("base", json!({}), &names.map(|it| stored(&format!("{it}.weight"), &weight)));
    let [two, three] = [2, 3].map(|rank| Pair::new(1, [6, 5], rank));
    let factors = [three.of(names[0]), three.of(names[1]), two.of(names[2])].concat();
    for is_stabilized in [false, true] {
        let config = json!({
            "r": 2, "lora_alpha": 4, "use_rslora": is_stabilized,
            "rank_pattern": { "q": 3 }, "alpha_pattern": { r"^m\.1\.q": 9, "q": 6 },
        });
        let over = |rank: f64| if is_stabilized { rank.sqrt() } else { rank };
        let expected = [
            ("m.0.q.weight", &weight + three.product() * (6.0 / over(3.0))),
            ("m.1.q.weight", &weight + three.product() * (9.0 / over(3.0))),
            ("m.1.xq.weight", &weight + two.product() * (4.0 / over(2.0))),
        ];
        assert_folds(&shelf.adapter("lora", config, &factors), &base, &expected);
    }
}

#[test]
fn each_kind_of_layer_is_folded_as_its_model_stores_it() {
    let shelf = Shelf::new();
    let [square, wide, embedding, kernel] =
        [[4, 4], [4, 16], [7, 4], [3, 8]].map(|[m, n]| random(5, m, n));
    let bias = random(6, 4, 1);
    let vector =
        |name: &str, values: &Matrix| tensor(name, DType::F32, &[values.len()], values.as_slice());
    let base = [
        stored("h.c_proj.weight", &square),
        stored("h.c_fc.weight", &wide),
        stored("h.dense.weight", &square),
        vector("h.dense.bias", &bias),
        stored("wte.weight", &embedding),
        tensor("conv.weight", DType::F32, &[3, 2, 2, 2], kernel.transpose().as_slice()),
    ];
    let base = shelf.model("base", json!({}), &base);
    let [of_square, of_wide, of_embedding, of_kernel] =
        [[4, 4], [16, 4], [4, 7], [3, 8]].map(|it| Pair::new(1, it, 2));
    let saved_bias = random(7, 4, 1);
    let added_bias = random(8, 4, 1);
    let head = random(9, 2, 4);
    // The adapter's model had a head, and so a prefix.
    let key = |rest: &str| format!("{PREFIX}transformer.{rest}");
    let mut factors = [
        of_square.of("transformer.h.c_proj"),
        of_wide.of("transformer.h.c_fc"),
        of_square.of("transformer.h.dense"),
        of_embedding.named(&key("wte"), ["lora_embedding_A", "lora_embedding_B"]),
    ]
    .concat();
    factors.extend([
        stored(&key("wte.base_layer.weight"), &embedding),
        vector(&key("h.dense.base_layer.bias"), &saved_bias),
        vector(&key("h.dense.lora_B.bias"), &added_bias),
        tensor(
            &key("conv.lora_A.weight"),
            DType::F32,
            &[2, 2, 2, 2],
            of_kernel.down.transpose().as_slice(),
        ),
        tensor(
            &key("conv.lora_B.weight"),
            DType::F32,
            &[3, 2, 1, 1],
            of_kernel.up.transpose().as_slice(),
        ),
        stored(&format!("{PREFIX}score.weight"), &head),
    ]);
    let adapter = shelf.adapter("lora", json!({ "r": 2, "lora_alpha": 1 }), &factors);
    let expected = [
        ("h.c_proj.weight", &square + of_square.product().transpose() / 2.0),
        ("h.c_fc.weight", wide + of_wide.product().transpose() / 2.0),
        ("h.dense.weight", square + of_square.product() / 2.0),
        ("h.dense.bias", saved_bias + added_bias / 2.0),
        ("wte.weight", embedding + of_embedding.product().transpose() / 2.0),
        ("conv.weight", kernel + of_kernel.product() / 2.0),
        ("score.weight", head),
    ];
    assert_folds(&adapter, &base, &expected);
}

#[test]
fn dora_scales_each_output_to_its_magnitude() {
    let shelf = Shelf::new();
    let pair = Pair::new(1, [6, 5], 2);
    let magnitudes = random(3, 6, 1);
    let mut factors = pair.of("q");
    factors.push(tensor(
        &format!("{PREFIX}q.lora_magnitude_vector"),
        DType::F32,
        &[6],
        magnitudes.as_slice(),
    ));
    let adapter =
        shelf.adapter("lora", json!({ "r": 2, "lora_alpha": 2, "use_dora": true }), &factors);
    let weight = random(9, 6, 5);
    let mut expected = &weight + pair.product();
    for (mut row, magnitude) in expected.row_iter_mut().zip(&magnitudes) {
        row *= magnitude / row.norm();
    }
    let base = shelf.model("base", json!({}), &[stored("q.weight", &weight)]);
    assert_folds(&adapter, &base, &[("q.weight", expected.clone())]);
    let base = shelf.model("base", json!({}), &[stored("q.weight", &weight.transpose())]);
    assert_folds(&adapter, &base, &[("q.weight", expected.transpose())]);
    assert_refused(run(&recipe("mean").input("X", source(&adapter))), &["DoRA", "base"]);
}

#[test]
fn kohyas_names_are_found_in_the_base_and_kept_in_a_result() {
    let shelf = Shelf::new();
    let weight = random(9, 6, 5);
    let names = ["unet/up_blocks.0.to_q.weight", "text_encoder/up_blocks.0.to_q.weight"];
    let base = safetensors(shelf.0.path(), "base", &names.map(|name| stored(name, &weight)));
    let pair = Pair::new(1, [6, 5], 2);
    let module = "lora_te_up_blocks_0_to_q";
    let mut factors = pair.named(module, ["lora_down.weight", "lora_up.weight"]);
    factors.push(tensor(&format!("{module}.alpha"), DType::F16, &[], &[0.5]));
    let adapter = safetensors(shelf.0.path(), "style", &factors);
    let change = pair.product() / 4.0;
    assert_folds(&adapter, &base, &[(names[0], weight.clone()), (names[1], weight + &change)]);

    let job = recipe("sum").input("X", Source::files([&adapter, &adapter]).unwrap());
    let outputs = run(&job).unwrap();
    let of = |end: &str| tensors(&outputs)[&*format!("{module}.{end}")];
    assert_eq!(floats(of("alpha")), [2.0]);
    assert_same(&(matrix(of("lora_up.weight")) * matrix(of("lora_down.weight"))), &(change * 2.0));
    assert_refused(
        run(&job.output("result", Sink::folder(shelf.path("out")))),
        &["PEFT has no name"],
    );
}

#[test]
fn a_saved_vocabulary_grows_the_model_and_a_changed_head_is_untied() {
    let shelf = Shelf::new();
    let config = json!({ "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": true, "vocab_size": 7 });
    let embedding = random(1, 7, 4);
    let base = [stored("embed_tokens.weight", &embedding), stored("q.weight", &random(2, 4, 4))];
    let base = shelf.model("base", config, &base);
    let written = |adapter: &Path| {
        let job =
            recipe("task_arithmetic").input("X", source(adapter)).input("base", source(&base));
        let job =
            job.output("result", Sink::folder(shelf.path("out"))).output("result", Sink::memory());
        let outputs = run(&job).unwrap();
        let config = fs::read_to_string(shelf.path("out/config.json")).unwrap();
        (outputs, serde_json::from_str::<Value>(&config).unwrap())
    };

    let pair = Pair::new(1, [7, 4], 8);
    let (outputs, config) = written(&shelf.adapter("head", json!({}), &pair.of("lm_head")));
    assert_eq!(config["tie_word_embeddings"], false);
    assert_same(&matrix(tensors(&outputs)["embed_tokens.weight"]), &embedding);
    assert_same(&matrix(tensors(&outputs)["lm_head.weight"]), &(&embedding + pair.product()));

    let grown = random(3, 9, 4);
    let mut factors = Pair::new(1, [4, 4], 8).of("q");
    factors.extend(
        ["embed_tokens", "lm_head"].map(|it| stored(&format!("{PREFIX}{it}.weight"), &grown)),
    );
    let (outputs, config) = written(&shelf.adapter("grown", json!({}), &factors));
    assert_eq!(config["vocab_size"], 9);
    assert_same(&matrix(tensors(&outputs)["embed_tokens.weight"]), &grown);
}

#[test]
fn a_new_head_is_in_the_model_and_its_config_or_in_the_adapter() {
    let shelf = Shelf::new();
    let config = json!({ "architectures": ["GPT2LMHeadModel"] });
    let base = shelf.model("base", config, &[stored("q.weight", &random(2, 4, 4))]);
    let head = random(1, 3, 4);
    let mut factors = Pair::new(1, [4, 4], 8).of("q");
    let saved = ["score", "score.modules_to_save", "score.original_module"];
    factors.extend(saved.map(|it| stored(&format!("{PREFIX}{it}.weight"), &head)));
    let config = json!({ "task_type": "SEQ_CLS", "modules_to_save": ["score"] });
    let adapter = shelf.adapter("classifier", config, &factors);
    fs::write(adapter.join("chat_template.jinja"), "{{ own }}").unwrap();

    let job = recipe("mean").input("X", source(&adapter));
    assert_eq!(tensors(&run(&job).unwrap()).len(), 3);
    let job = job.input("base", source(&base));
    let outputs = run(&job.clone().rank(Rank::Of(2))).unwrap();
    assert_eq!(tensors(&outputs).len(), 3);
    assert_same(&matrix(tensors(&outputs)[&*format!("{PREFIX}score.weight")]), &head);
    assert_refused(run(&job.clone().rank(Rank::Of(2)).keep_from(&base)), &["keep_from", "a model"]);

    run(&job.output("result", Sink::folder(shelf.path("out")))).unwrap();
    let written = |name| fs::read_to_string(shelf.path("out").join(name)).unwrap();
    let config: Value = serde_json::from_str(&written("config.json")).unwrap();
    assert_eq!(config["architectures"][0], "GPT2ForSequenceClassification");
    assert_eq!(config["id2label"].as_object().unwrap().len(), 3);
    assert_eq!(written("chat_template.jinja"), "{{ own }}");
}

#[test]
fn adapters_with_and_without_a_prefix_need_their_base() {
    let shelf = Shelf::new();
    let pair = Pair::new(1, [4, 4], 8);
    let bare = shelf.adapter("bare", json!({}), &pair.of("layers.0.q"));
    let headed = shelf.adapter("headed", json!({}), &pair.of("model.layers.0.v"));
    let job = recipe("mean").input("X", Source::files([bare, headed]).unwrap());
    assert_refused(run(&job), &["bare", "headed", "spell", "base"]);
}

#[test]
fn diffusers_scales_are_read_from_the_header_and_its_names_are_written() {
    let shelf = Shelf::new();
    let weight = random(9, 6, 5);
    let name = "text_encoder/layers.0.q.weight";
    let base = safetensors(shelf.0.path(), "base", &[stored(name, &weight)]);
    let pair = Pair::new(1, [6, 5], 2);
    let factors =
        pair.named("text_encoder.text_model.layers.0.q", ["lora_A.weight", "lora_B.weight"]);
    let adapter = safetensors(shelf.0.path(), "style", &factors);
    let bytes = fs::read(&adapter).unwrap();
    let end = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
    let mut header: Value = serde_json::from_slice(&bytes[8..end]).unwrap();
    let configs = json!({ "text_encoder.r": 2, "text_encoder.lora_alpha": 6, "unet.r": 4 });
    header["__metadata__"] = json!({ "lora_adapter_metadata": configs.to_string() });
    let header = header.to_string();
    let length = (header.len() as u64).to_le_bytes();
    fs::write(&adapter, [&length, header.as_bytes(), &bytes[end..]].concat()).unwrap();
    let tuned = &weight + pair.product() * 3.0;
    assert_folds(&adapter, &base, &[(name, tuned.clone())]);

    let tuned = safetensors(shelf.0.path(), "tuned", &[stored(name, &tuned)]);
    let job = recipe("mean").input("X", source(&tuned)).input("base", source(&base));
    let outputs = run(&job.rank(Rank::Of(2))).unwrap();
    assert!(tensors(&outputs).contains_key("text_encoder.layers.0.q.lora_A.weight"));
}

#[test]
fn a_variant_or_a_misfit_is_refused_by_name() {
    let shelf = Shelf::new();
    let pair = Pair::new(1, [6, 5], 8);
    let with = |more: &str| [pair.of("q"), vec![stored(more, &pair.up)]].concat();
    let cases = [
        (json!({ "peft_type": "LOHA" }), pair.of("q"), "LOHA"),
        (json!({ "target_parameters": ["experts"] }), pair.of("q"), "target_parameters"),
        (json!({ "use_the_next_idea": true }), pair.of("q"), "use_the_next_idea"),
        (json!({ "init_lora_weights": "pissa_niter_4" }), pair.of("q"), "pissa"),
        (json!({ "r": 4 }), pair.of("q"), "gives it 4"),
        (json!({ "r": "8" }), pair.of("q"), "must be a number"),
        (json!({ "rank_pattern": { "(q": 8 } }), pair.of("q"), "rank_pattern"),
        (json!({ "use_dora": true }), pair.of("q"), "use_dora"),
        (json!([]), pair.of("q"), "JSON"),
        (json!({}), with("q.lora_mid.weight"), "Tucker"),
        (json!({}), with("q.lora_C.weight"), "unknown variant"),
        (json!({}), with("k.lora_B.weight"), "both factors"),
        (json!({}), with("base_model.model.q.lora_B.other.weight"), "several adapters"),
        (json!({}), pair.of("k"), "does not have"),
        (json!({}), Pair::new(1, [6, 4], 8).of("q"), "[6, 5]"),
    ];
    let base = shelf.model("base", json!({}), &[stored("q.weight", &pair.product())]);
    for (config, tensors, word) in cases {
        let adapter = shelf.adapter("lora", config, &tensors);
        assert_refused(
            run(&recipe("mean").input("X", source(&adapter)).input("base", source(&base))),
            &["lora", word],
        );
    }
}

#[test]
fn factors_without_a_config_need_a_meaning() {
    let pairs = pairs(2, [6, 5], 2);
    let rows =
        pairs.iter().map(|it| it.named("q", ["lora_A.default.weight", "lora_B.default.weight"]));
    let rows = rows.collect_vec();
    let job = recipe("mean").input("X", Source::checkpoints(&rows));
    assert_refused(run(&job), &["Adapters::Product", "Adapters::Factors"]);
    let factors = |meaning| {
        let outputs = run(&job.clone().adapters(meaning)).unwrap();
        ["B", "A"].map(|it| matrix(tensors(&outputs)[&*format!("q.lora_{it}.default.weight")]))
    };
    assert_same(&factors(Adapters::Factors)[0], &((&pairs[0].up + &pairs[1].up) / 2.0));
    let [up, down] = factors(Adapters::Product);
    assert_same(&(up * down), &((pairs[0].product() + pairs[1].product()) / 2.0));
}

#[test]
fn a_configuration_takes_a_model_with_an_adapter() {
    let shelf = Shelf::new();
    let weight = random(9, 6, 5);
    let pairs = pairs(2, [6, 5], 2);
    shelf.plain(&pairs);
    shelf.model("base", json!({}), &[stored("q.weight", &weight)]);
    let text = "merge_method: linear\nmodels: [{model: base+lora0}, {model: base+lora1}]\nparameters: {weight: 1}";
    fs::write(shelf.path("merge.yml"), text).unwrap();
    let job = Configuration::read(shelf.path("merge.yml")).unwrap().job(&runtime()).unwrap();
    let expected = weight + (pairs[0].product() + pairs[1].product()) / 2.0;
    assert_same(&matrix(tensors(&run(&job).unwrap())["q.weight"]), &expected);
}

#[test]
fn new_tokens_in_the_padding_of_the_embedding_reach_the_model() {
    let shelf = Shelf::new();
    let base =
        [stored("embed_tokens.weight", &random(1, 4, 4)), stored("q.weight", &random(2, 4, 4))];
    let base = shelf.model("base", json!({ "vocab_size": 4 }), &base);
    let mut factors = Pair::new(1, [4, 4], 8).of("q");
    factors.push(stored(&format!("{PREFIX}embed_tokens.weight"), &random(3, 4, 4)));
    let adapter = shelf.adapter("lora", json!({}), &factors);
    fs::write(base.join("vocab.txt"), "a\nb\n").unwrap();
    fs::write(adapter.join("vocab.txt"), "a\nb\n<new>\n").unwrap();
    let written = |job: Job<'static>| {
        run(&job.output("result", Sink::folder(shelf.path("out")))).unwrap();
        fs::read_to_string(shelf.path("out/vocab.txt")).unwrap()
    };
    let fold = recipe("mean").input("X", source(&adapter)).input("base", source(&base));
    assert_eq!(written(fold), "a\nb\n<new>\n");

    let configured = |more: &str| {
        let text = format!("merge_method: passthrough\nmodels: [{{model: base+lora}}]\n{more}");
        fs::write(shelf.path("merge.yml"), text).unwrap();
        Configuration::read(shelf.path("merge.yml")).unwrap().job(&runtime())
    };
    assert_refused(
        configured("").and_then(|job| run(&job)),
        &["base+lora", "adds tokens", "tokenizer_source"],
    );
    written(configured("tokenizer_source: union").unwrap());
    assert!(fs::read_to_string(shelf.path("out/added_tokens.json")).unwrap().contains("<new>"));
}
