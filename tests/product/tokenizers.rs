//! Rows are matched by token, and a result has the tokenizer and the chat template that were asked for.

use std::fs;

use aggplan::{DType, Sink, Source, Tensor, Tokenizer};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    model_folders::Desk,
    recipe, runtime,
    support::{floats, tensor},
};

const EMBEDDING: &str = "model.embed_tokens.weight";

/// Each row is a value and its negative.
fn matrix(name: &str, dtype: DType, rows: &[f64]) -> Tensor {
    let values = rows.iter().flat_map(|&value| [value, -value]).collect_vec();
    tensor(name, dtype, &[rows.len(), 2], &values)
}

impl Desk {
    /// The tokens in angle brackets are added ones.
    fn tokenizer(&self, name: &str, tokens: &str) {
        let numbered = tokens.split(' ').zip(0..);
        let (added, plain): (Vec<_>, Vec<_>) = numbered.partition(|it| it.0.starts_with('<'));
        let described = |&(token, id)| json!({ "id": id, "content": token, "special": true });
        let added = added.iter().map(described).collect_vec();
        let vocab: Value = plain.into_iter().collect();
        let tokenizer = json!({ "added_tokens": added, "model": { "vocab": vocab } });
        self.write(&format!("{name}/tokenizer.json"), tokenizer);
    }

    fn language_model(&self, name: &str, tokens: &str, rows: &[f64]) {
        let norm = tensor("model.norm.weight", DType::F32, &[2], &[rows[0]; 2]);
        self.tensors(&format!("{name}/model"), &[matrix(EMBEDDING, DType::F32, rows), norm]);
        let config = json!({ "model_type": "llama", "vocab_size": rows.len() });
        self.write(&format!("{name}/config.json"), config);
        self.tokenizer(name, tokens);
    }

    fn values(&self, name: &str) -> Vec<f64> {
        floats(self.read("out").iter().find(|it| it.name() == name).unwrap())
    }

    fn rows(&self, name: &str) -> Vec<f64> {
        let pairs = self.values(name).into_iter().tuples();
        pairs.inspect(|&(value, negative)| assert_eq!(value, -negative)).map(|it| it.0).collect()
    }

    fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path().join(path)).unwrap()
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap()
    }
}

#[test]
fn a_missing_row_comes_from_its_owner_or_the_base_or_the_owners_mean() {
    let desk = Desk::new();
    desk.language_model("a", "hi <x> <y>", &[3.0, 10.0, 50.0]);
    desk.language_model("b", "hi <z> <x>", &[6.0, 7.0, 20.0]);
    desk.language_model("c", "hi", &[9.0]);
    desk.language_model("base", "hi <x>", &[0.0, 60.0]);
    desk.refuses("mean a b -o out/", &["tokenizers differ", "--tokenizer union"]);
    desk.refuses("mean a c -o out/", &["has the shape", "--tokenizer union"]);

    assert_eq!(desk.run("mean a b c --tokenizer union -o out/").errors, "");
    assert_eq!(desk.rows(EMBEDDING), [6.0, 15.0, 50.0, 7.0]);
    assert_eq!(desk.config("out")["vocab_size"], 4);
    let added = desk.json("out/tokenizer.json")["added_tokens"].take();
    let ids = added.as_array().unwrap().iter().map(|it| json!([it["id"], it["content"]]));
    assert_eq!(Value::from_iter(ids), json!([[1, "<x>"], [2, "<y>"], [3, "<z>"]]));
    assert_eq!(added[2]["special"], true);

    desk.run("mean a b c -i base=base --tokenizer union -o out/");
    assert_eq!(desk.rows(EMBEDDING), [6.0, 30.0, 50.0, 7.0]);
    desk.run("task_arithmetic a b -i base=base --tokenizer union -o out/");
    assert_eq!(desk.rows(EMBEDDING), [9.0, -30.0, 50.0, 7.0]);
    desk.run("mean a b c -i base=base --tokenizer base -o out/");
    assert_eq!(desk.rows(EMBEDDING), [6.0, 30.0]);
    assert_eq!(desk.text("out/tokenizer.json"), desk.text("base/tokenizer.json"));
}

#[test]
fn a_configuration_says_where_a_row_comes_from_and_pads() {
    let desk = Desk::new();
    desk.language_model("a", "hi <x> <y>", &[2.0, 10.0, 50.0]);
    desk.language_model("b", "hi <x>", &[4.0, 20.0]);
    let start = "merge_method: linear\nmodels: [a, b]\nparameters: {weight: 1}\ntokenizer:";
    let tokens = "
  tokens:
    <x>: {source: b, force: true}
    <y>: {source: {kind: zero}}
    <new>: {source: {kind: model_token, model: a, token_id: 0}}";
    desk.write("merge.yml", format!("{start}{tokens}"));
    desk.run("merge.yml -o out/");
    assert_eq!(desk.rows(EMBEDDING), [3.0, 20.0, 25.0, 2.0]);
    assert!(desk.text("out/tokenizer.json").contains("<new>"));

    desk.write("merge.yml", format!("{start} {{source: b, pad_to_multiple_of: 4}}"));
    desk.run("merge.yml -o out/");
    assert_eq!(desk.rows(EMBEDDING), [3.0, 15.0, 9.0, 9.0]);
    assert_eq!(desk.config("out")["vocab_size"], 4);
}

#[test]
fn the_vocabulary_shrinks_and_the_rest_of_a_config_stays() {
    let desk = Desk::new();
    desk.language_model("a", "hi <x>", &[1.0, 2.0, 99.0, 99.0]);
    desk.language_model("b", "hi <x> <rowless>", &[3.0, 4.0]);
    let config = r#"{"limit": [NaN, -Infinity, 1e-05], "pad_token_id": 3, "type_vocab_size": 4,
        "text_config": {"vocab_size": 4}, "audio_config": {"vocab_size": 9, "pad_token_id": 8}}"#;
    desk.write("a/config.json", config);
    let errors = desk.run("mean a b --tokenizer union -o out/").errors;
    assert!(errors.contains("pad_token_id is now null"), "{errors}");
    assert_eq!(desk.rows(EMBEDDING), [2.0, 3.0]);
    let expected = config.replace(": 4}", ": 2}").replace(": 3,", ": null,");
    assert_eq!(desk.text("out/config.json"), expected);
}

#[test]
fn heads_and_their_biases_follow_in_any_dtype_and_ties_stay() {
    let desk = Desk::new();
    desk.language_model("tied", "hi <x>", &[2.0, 4.0]);
    desk.language_model("own", "<y> hi", &[0.0, 0.0]);
    let embedding = matrix(EMBEDDING, DType::BF16, &[8.0, 6.0]);
    let head = matrix("lm_head.weight", DType::BF16, &[80.0, 60.0]);
    let norm = tensor("model.norm.weight", DType::F32, &[2], &[0.0; 2]);
    desk.tensors("own/model", &[embedding.clone(), head, norm.clone()]);
    desk.write("own/config.json", json!({ "tie_word_embeddings": false }));
    desk.run("mean tied own --tokenizer union -o out/");
    assert_eq!(desk.rows(EMBEDDING), [4.0, 4.0, 8.0]);
    assert_eq!(desk.rows("lm_head.weight"), [31.0, 4.0, 80.0]);
    assert_eq!(desk.config("out")["tie_word_embeddings"], false);

    let bias = tensor("lm_head.bias", DType::F32, &[2], &[1.0, 2.0]);
    let flat = tensor("final_logits_bias", DType::F32, &[1, 2], &[3.0, 4.0]);
    let copy = embedding.clone().named("lm_head.weight");
    desk.tensors("own/model", &[embedding, copy, bias, flat, norm]);
    desk.write("own/config.json", json!({ "tie_word_embeddings": true }));
    // The base's rows, in place and moved, also stand in for the tensors that the row lacks.
    desk.run("mean tied -i base=own --tokenizer union --mismatch base -o out/");
    assert_eq!(desk.rows(EMBEDDING), [8.0, 2.0, 4.0]);
    assert_eq!(desk.rows("lm_head.weight"), [8.0, 2.0, 4.0]);
    assert_eq!(desk.values("lm_head.bias"), [1.0, 2.0, 0.0]);
    assert_eq!(desk.values("final_logits_bias"), [3.0, 4.0, 0.0]);
}

#[test]
fn an_embedding_that_is_left_out_still_fits_the_tokenizer() {
    let desk = Desk::new();
    desk.language_model("a", "hi <x>", &[1.0, 2.0]);
    desk.language_model("b", "hi <y>", &[3.0, 4.0]);
    desk.run("mean a b --tokenizer union --exclude '*embed*' -o out/");
    assert_eq!(desk.rows(EMBEDDING), [1.0, 2.0, 4.0]);
    assert_eq!(desk.values("model.norm.weight"), [2.0, 2.0]);
}

#[test]
fn the_model_to_keep_from_has_the_first_ids_and_is_asked_last_for_a_row() {
    let desk = Desk::new();
    desk.language_model("a", "hi <x>", &[0.0, 0.0]);
    let heads = [EMBEDDING, "lm_head.weight"].map(|name| matrix(name, DType::F32, &[1.0, 2.0]));
    desk.tensors("a/model", &heads);
    desk.language_model("kept", "hi <y>", &[3.0, 4.0]);
    let errors = desk.run("mean a --keep-from kept --tokenizer union -o out/").errors;
    assert!(!errors.contains("warning"), "{errors}");
    assert_eq!(desk.rows(EMBEDDING), [1.0, 4.0, 2.0]);
}

#[test]
fn another_tokenizer_brings_its_files_and_its_ids() {
    let desk = Desk::new();
    desk.language_model("a", "hi <s> <e> <p>", &[1.0, 2.0, 3.0, 4.0]);
    desk.write("a/config.json", json!({ "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3 }));
    desk.write("a/generation_config.json", json!({ "eos_token_id": 2, "suppress_tokens": [0, 3] }));
    desk.write("a/merges.txt", "old");
    desk.write("a/chat_template.jinja", "{{ old }}");
    desk.tokenizer("t", "<s> <end> hi <e>");
    desk.write("t/tokenizer_config.json", json!({ "eos_token": "<end>" }));

    let errors = desk.run("mean a --tokenizer t -o out/").errors;
    assert!(errors.contains("no model has a row for 1 token"), "{errors}");
    assert_eq!(desk.rows(EMBEDDING), [2.0, 0.0, 1.0, 3.0]);
    let config =
        json!({ "vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": null });
    assert_eq!(desk.config("out"), config);
    let generation = json!({ "eos_token_id": 1, "suppress_tokens": [2] });
    assert_eq!(desk.json("out/generation_config.json"), generation);
    let files =
        "config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json";
    assert_eq!(desk.files("out").join(" "), files);
    assert_eq!(desk.text("out/tokenizer.json"), desk.text("t/tokenizer.json"));
}

#[test]
fn a_plan_sees_that_the_tokenizer_has_changed() {
    let desk = Desk::new();
    desk.language_model("a", "one two", &[1.0, 2.0]);
    desk.tokenizer("t", "two one");
    let job = recipe("mean")
        .input("X", Source::file(desk.path().join("a")).unwrap())
        .tokenizer(Tokenizer::Model(desk.path().join("t")))
        .output("result", Sink::folder(desk.path().join("out")));
    let plan = runtime().optimize(&job).unwrap();
    plan.run().unwrap();
    assert_eq!(desk.rows(EMBEDDING), [2.0, 1.0]);
    desk.tokenizer("t", "two");
    plan.run().unwrap();
    assert_eq!(desk.rows(EMBEDDING), [2.0]);
}

#[test]
fn tokens_that_cannot_be_matched_are_refused() {
    let desk = Desk::new();
    desk.language_model("a", "hi <x>", &[1.0, 2.0]);
    desk.language_model("b", "hi", &[1.0]);
    let union = "mean a b --tokenizer union -o out/";
    desk.refuses("mean a --tokenizer absent -o out/", &["absent"]);
    desk.refuses("mean a/model.safetensors --tokenizer base", &["folders"]);
    desk.write("b/tokenizer.json", r#"{"model": {"vocab": {"hi": 9999999999}}}"#);
    desk.refuses(union, &["b/tokenizer.json", "limit"]);
    desk.write("b/tokenizer.json", "{");
    desk.refuses(union, &["b/tokenizer.json", "EOF"]);
    fs::remove_file(desk.path().join("b/tokenizer.json")).unwrap();
    desk.refuses(union, &["b: it has no tokenizer"]);
    desk.write("b/spiece.model", "");
    desk.refuses(union, &["spiece.model", "save_pretrained"]);
    desk.model("plain", json!({}), &[("w", 1.0)]);
    desk.refuses("mean plain --tokenizer base -o out/", &["no embedding"]);
}

#[test]
fn a_chat_template_goes_to_both_of_its_places() {
    let desk = Desk::new();
    for name in ["a", "b", "c"] {
        desk.language_model(name, "hi", &[1.0]);
    }
    let template = |words: &str| {
        desk.run(&format!("mean a b c --chat-template {words} -o out/"));
        let text = desk.text("out/chat_template.jinja");
        assert_eq!(desk.json("out/tokenizer_config.json")["chat_template"], text);
        text
    };
    let errors = desk.run("mean a b --chat-template auto -o out/").errors;
    assert!(errors.contains("no model has a chat template"), "{errors}");
    desk.write("a/chat_template.json", json!({ "chat_template": "{{ rare }}" }));
    desk.write("b/chat_template.jinja", "{{ usual }}");
    let named = json!([{ "name": "default", "template": "{{ usual }}" }]);
    desk.write("c/tokenizer_config.json", json!({ "chat_template": named }));
    assert_eq!(template("auto"), "{{ usual }}");
    assert!(!desk.path().join("out/chat_template.json").exists());
    assert!(template("chatml").contains("<|im_start|>"));
    assert_eq!(template("'{{ \"own\" }}'"), "{{ \"own\" }}");
    assert_eq!(template("b/chat_template.jinja"), "{{ usual }}");
    desk.refuses("mean a --chat-template chatlm -o out/", &["chatlm", "chatml"]);
}
