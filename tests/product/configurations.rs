//! Configurations of mergekit, on models whose tensors each have one value throughout.

use std::fs;

use aggplan::{Configuration, Sink};
use serde_json::{Value, json};

use crate::{
    command::shell,
    model_folders::{Desk, filled},
    runtime,
};

/// The models `base`, `a` and `b`. Their values start at 0, 1000 and 2000, and rise by 100 with each of three layers.
fn desk() -> Desk {
    let desk = Desk::new();
    for (name, start) in [("base", 0.0), ("a", 1000.0), ("b", 2000.0)] {
        let config = json!({
            "num_hidden_layers": 3,
            "layer_types": ["full", "sliding", "linear"],
            "eos_token_id": [1, 2, 3],
        });
        let tensors = [
            ("embed", start),
            ("layers.0.attn", start),
            ("layers.0.mlp", start),
            ("layers.1.attn", start + 100.0),
            ("layers.1.mlp", start + 100.0),
            ("layers.2.attn", start + 200.0),
            ("layers.2.mlp", start + 200.0),
            ("norm", start),
        ];
        desk.model(name, config, &tensors);
    }
    desk
}

impl Desk {
    /// The first value of each tensor of the result, in the order of their names.
    #[track_caller]
    fn merged(&self, configuration: &str) -> Vec<i64> {
        self.write("merge.yml", configuration);
        let errors = self.run("merge.yml -o out/").errors;
        assert!(!errors.contains("warning"), "{errors}");
        let Value::Object(mut firsts) = self.firsts("out") else { unreachable!() };
        firsts.sort_keys();
        firsts.values().map(|value| value.as_i64().unwrap()).collect()
    }
}

#[test]
fn a_parameter_comes_from_the_nearest_level_whose_filter_fits() {
    let found = desk().merged(
        "merge_method: task_arithmetic
base_model: base
models:
  - model: a
    parameters:
      weight: [{filter: attn, value: [0, 1]}]
  - model: base
parameters:
  weight: '25e-2'
  lambda: [{filter: norm, value: 2}, {value: 1}]",
    );
    assert_eq!(found, [250, 0, 250, 600, 350, 1200, 450, 500]);
}

#[test]
fn slices_are_renumbered_and_the_config_follows() {
    let desk = desk();
    let found = desk.merged(
        "merge_method: passthrough
dtype: float16
slices:
  - sources: [{model: a, layer_range: [1, 3]}]
  - sources: [{model: b, layer_range: [0, 2], parameters: {scale: [0.5, 0]}}]",
    );
    assert_eq!(found, [1000, 1100, 1100, 1200, 1200, 1000, 1000, 0, 0, 1000]);
    let config = desk.config("out");
    assert_eq!(config["num_hidden_layers"], 4);
    assert_eq!(config["layer_types"], json!(["sliding", "linear", "full", "sliding"]));
    assert_eq!(config["eos_token_id"], json!([1, 2, 3]));
    assert!(desk.read("out").iter().all(|tensor| tensor.dtype() == aggplan::DType::F16));
}

#[test]
fn slices_may_differ_in_their_models_and_a_lone_layer_is_at_the_end_of_a_gradient() {
    let found = desk().merged(
        "merge_method: linear
parameters: {weight: 1}
slices:
  - sources: [{model: a, layer_range: [0, 1]}]
  - sources:
      - {model: base, layer_range: [0, 1]}
      - {model: b, layer_range: [0, 1], parameters: {weight: [1, 3]}}",
    );
    assert_eq!(found, [1000, 1000, 1000, 1500, 1500, 1000]);
}

#[test]
fn a_slice_may_be_of_a_deeper_model_but_not_of_a_wider_one() {
    let desk = desk();
    let of_layers = |rows| [filled("layers.0.attn", rows, 7.0), filled("layers.0.mlp", 2, 7.0)];
    for (name, rows) in [("shallow", 2), ("wide", 3)] {
        desk.model(name, json!({ "num_hidden_layers": 1, "layer_types": ["full"] }), &[]);
        let outer = [filled("embed", 2, 7.0), filled("norm", 2, 7.0)];
        desk.tensors(&format!("{name}/model"), &[of_layers(rows), outer].concat());
    }
    let found = desk.merged(
        "merge_method: linear
parameters: {weight: 1}
slices: [{sources: [{model: base, layer_range: [1, 2]}, {model: shallow, layer_range: [0, 1]}]}]",
    );
    assert_eq!(found, [3, 53, 53, 3]);
    desk.write(
        "merge.yml",
        "merge_method: passthrough
slices:
  - sources: [{model: a, layer_range: [0, 3]}]
  - sources: [{model: wide, layer_range: [0, 1]}]",
    );
    desk.refuses("merge.yml -o out/", &[":4:", "layers.0.attn", "[3, 16]", "[2, 16]"]);
}

#[test]
fn options_change_the_result_and_what_it_says_of_itself() {
    let desk = desk();
    let twice = "- sources: [{model: a, layer_range: [0, 2]}]\n".repeat(2);
    desk.write("merge.yml", format!("merge_method: passthrough\nslices:\n{twice}"));
    let errors = desk.run("merge.yml -o out/ --keep-from base -p scale=2").errors;
    assert!(errors.contains("scale=2"), "{errors}");
    assert_eq!(desk.firsts("out")["layers.2.mlp"], 2000);
    assert_eq!(desk.config("out")["num_hidden_layers"], 3);
    assert!(fs::read_to_string(desk.path().join("out/README.md")).unwrap().contains("`scale=2`"));
}

#[test]
fn each_module_has_its_own_models() {
    let desk = Desk::new();
    for (name, value) in [("a", 1.0), ("b", 3.0)] {
        desk.model(name, json!({}), &[("model.norm", value), ("vision_tower.norm", value)]);
    }
    let found = desk.merged(
        "merge_method: linear
parameters: {weight: 1}
modules:
  text_decoder: {models: [a, b]}
  vision_tower: {models: [b]}",
    );
    assert_eq!(found, [2, 3]);
}

const STAGES: &str = "merge_method: linear
models: [half, b]
parameters: {weight: 1}
---
name: half
merge_method: linear
models: [base, a]
parameters: {weight: 1}
";

#[test]
fn a_stage_is_a_model_of_another_and_the_card_says_how_all_were_made() {
    let desk = desk();
    assert_eq!(desk.merged(STAGES)[..4], [1250, 1250, 1250, 1350]);
    let text = |name| fs::read_to_string(desk.path().join("out").join(name)).unwrap();
    assert_eq!(text("mergekit_config.yml"), STAGES);
    assert!(text("README.md").contains(STAGES) && text("README.md").contains("- `base`\n"));

    let plans = shell(desk.path(), "aggplan explain merge.yml").out;
    assert_eq!(plans.matches("Plan: ").count(), 2, "{plans}");
}

#[test]
fn the_library_runs_one_from_any_folder_and_leaves_no_stage_behind() {
    let desk = desk();
    desk.write("merge.yml", STAGES);
    let temporary = tempfile::TempDir::new().unwrap();
    let runtime = aggplan::Runtime::builder().temp_dir(temporary.path()).build().unwrap();
    let job = Configuration::read(desk.path().join("merge.yml")).unwrap().job(&runtime).unwrap();
    let job = job.output("result", Sink::folder(desk.path().join("out")));
    runtime.optimize(&job).unwrap().run().unwrap();
    drop(job);
    assert_eq!(desk.firsts("out")["norm"], 1250);
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}

#[test]
fn text_as_it_is_copied_from_a_card_gives_the_same() {
    let desk = desk();
    let clean =
        "merge_method: nearswap\nbase_model: base\nmodels:\n  - model: a\nparameters:\n  t: 10\n";
    let expected = desk.merged(clean);
    assert_eq!(expected[..4], [10, 10, 10, 110]);
    for copied in [
        format!("\u{feff}```yaml\n{clean}```\n").replace('\n', "\r\n"),
        clean.replace("  ", "\u{a0}\u{a0}").replace("nearswap", "NearSwap # the method"),
        format!("---\n{clean}tokenizer_source:\n---\n"),
    ] {
        assert_eq!(desk.merged(&copied), expected);
    }
}

#[test]
fn the_order_of_its_models_is_never_doubted() {
    let desk = Desk::new();
    desk.model("step-200", json!({}), &[("w", 8.0)]);
    desk.model("step-100", json!({}), &[("w", 4.0)]);
    let found = desk.merged(
        "merge_method: linear
models:
  - {model: step-200, parameters: {weight: 1}}
  - {model: step-100, parameters: {weight: 3}}",
    );
    assert_eq!(found, [5]);
}

#[test]
fn a_key_without_effect_warns_with_its_line() {
    let desk = desk();
    desk.write(
        "merge.yml",
        "merge_method: ties
base_model: base
models:
  - model: a
    parameters: {weight: 1, normalize: false}
parameters: {desnity: 0.5}
colour: blue",
    );
    let warnings =
        Configuration::read(desk.path().join("merge.yml")).unwrap().warnings().join("\n");
    for words in [":5: `normalize`", ":6: ties has no parameter `desnity`", "`density`?", ":7: "] {
        assert!(warnings.contains(words), "{warnings}");
    }
    assert_eq!(desk.run("merge.yml -o out/").errors.matches("warning: merge.yml").count(), 3);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let desk = desk();
    let slerp = "merge_method: slerp\nbase_model: base";
    let stacked = "merge_method: passthrough\nslices:\n- sources:";
    for (text, words) in [
        ("models: [a]\nmerge_method: slurp".into(), [":2:", "`slerp`"]),
        ("merge_method: ties\nmodels: [a]".into(), [":1:", "`base_model`"]),
        (format!("{slerp}\nmodels: [a]"), [":1:", "parameter `t`"]),
        (format!("{slerp}\nmodels: [a, b]"), [":3:", "one model beside the base"]),
        (format!("{slerp}\nmodels: [a]\nparameters:\n  t: half"), [":5:", "takes numbers"]),
        (
            format!("{slerp}\nmodels: [a]\nparameters:\n  t: [{{filter: mlp, value: 1}}]"),
            [":5:", "no filter"],
        ),
        (format!("{slerp}\nmodels: [a]\ndtype: int3"), [":4:", "no dtype"]),
        (format!("{slerp}\nmodels: [nobody/nothing]"), [":3:", "hf download nobody/nothing"]),
        (format!("{slerp}\n  - model: a"), [":3:", "merge.yml"]),
        (format!("{stacked}\n  - model: a\n    layer_range: [0, 4]"), [":4:", "has 3 layers"]),
        (format!("{stacked}\n  - model: a\n    layer_range: [2, 1]"), [":5:", "`layer_range`"]),
        (
            format!("name: me\n{slerp}\nmodels: [other]\n---\nname: other\n{slerp}\nmodels: [me]"),
            [":4:", "its own result"],
        ),
    ] {
        desk.write("merge.yml", text);
        desk.refuses("merge.yml -o out/", &words);
        assert!(!desk.path().join("out").exists());
    }
}

#[test]
fn no_damage_to_its_text_is_a_panic() {
    let desk = desk();
    let path = desk.path().join("merge.yml");
    let whole = "merge_method : dare_ties \n base_model : base \n slices : [ { sources : [ { model : a , \
        layer_range : [ 0 , 2 ] , parameters : { weight : [ { filter : mlp , value : [ 1 , 2 ] } , \
        { value : 1 } ] } } ] } ] \n parameters : { density : [ 0.5 , 1 ] } \n random_seed : 1";
    let odd = [
        "",
        "[]",
        "{}",
        "~",
        "-1",
        "0",
        "1e999",
        ".nan",
        "true",
        "b",
        "&x 1",
        "*x",
        "99999999999999999999",
    ];
    let runtime = runtime();
    let mut planned = 0;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut words: Vec<_> = whole.split(' ').collect();
        let place = random.usize(..words.len());
        words[place] = odd[random.usize(..odd.len())];
        fs::write(&path, words.join(" ").replace("\n ", "\n")).unwrap();
        let job = Configuration::read(&path).and_then(|it| it.job(&runtime));
        planned += usize::from(job.is_ok_and(|job| runtime.optimize(&job).is_ok()));
    }
    assert!((10..300).contains(&planned), "{planned}");
}

fn stacked(desk: &Desk, head: &str, slices: &[(&str, [usize; 2])]) {
    let slice = |(model, range): &(&str, [usize; 2])| {
        format!("- sources: [{{model: {model}, layer_range: {range:?}}}]\n")
    };
    let slices: String = slices.iter().map(slice).collect();
    desk.write("merge.yml", format!("merge_method: passthrough\n{head}\nslices:\n{slices}"));
}

#[test]
fn a_layer_moves_only_where_the_config_expects_its_tensors() {
    let desk = Desk::new();
    let tensors = [("layers.0.dense", 0.0), ("layers.1.experts", 1.0), ("layers.2.experts", 2.0)];
    desk.model("counted", json!({ "num_hidden_layers": 3, "first_k_dense_replace": 1 }), &tensors);
    let config =
        json!({ "num_hidden_layers": 3, "mlp_layer_types": ["dense", "sparse", "sparse"] });
    desk.model("listed", config, &tensors);

    stacked(&desk, "", &[("counted", [0, 3]), ("counted", [1, 3])]);
    desk.run("merge.yml -o out/");
    stacked(&desk, "", &[("counted", [0, 2]), ("counted", [0, 3])]);
    desk.refuses("merge.yml -o out/", &["layer 0 cannot become layer 2", "dense"]);
    stacked(&desk, "", &[("listed", [1, 2]), ("listed", [0, 1])]);
    desk.run("merge.yml -o out/");
    assert_eq!(desk.config("out")["mlp_layer_types"], json!(["sparse", "dense"]));
}

#[test]
fn a_pattern_of_attention_follows_its_layers() {
    let desk = Desk::new();
    let config = json!({ "model_type": "gemma2", "num_hidden_layers": 2 });
    desk.model("a", config, &[("layers.0.attn", 0.0), ("layers.1.attn", 1.0)]);
    stacked(&desk, "", &[("a", [0, 2]), ("a", [1, 2])]);
    desk.run("merge.yml -o out/");
    let expected = json!(["sliding_attention", "full_attention", "full_attention"]);
    assert_eq!(desk.config("out")["layer_types"], expected);
}

#[test]
fn an_untied_template_gets_the_head_of_tied_slices() {
    let desk = Desk::new();
    let config = |is_tied| json!({ "num_hidden_layers": 1, "tie_word_embeddings": is_tied });
    let tensors = [("embed_tokens.weight", 1.0), ("layers.0.attn", 2.0), ("lm_head.weight", 3.0)];
    desk.model("untied", config(false), &tensors);
    desk.model("tied", config(true), &tensors[..2]);
    stacked(&desk, "base_model: untied", &[("tied", [0, 1]), ("tied", [0, 1])]);
    desk.run("merge.yml -o out/");
    assert_eq!(desk.firsts("out")["lm_head.weight"], 1);
}
