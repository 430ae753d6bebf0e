//! A model is its whole folder: its subfolders, its other files, its names, its ties and its config.

use std::{fs, os::unix::fs::symlink, path::Path};

use aggplan::{DType, Source, Tensor};
use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command::{Finished, shell},
    recipe, result, run,
    support::{floats, safetensors, tensor},
};

/// A folder in which models are made and the command runs.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &str, content: impl ToString) {
        let path = self.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// `path` is without its extension.
    pub fn tensors(&self, path: &str, tensors: &[Tensor]) {
        fs::create_dir_all(self.path().join(path).parent().unwrap()).unwrap();
        safetensors(self.path(), path, tensors);
    }

    /// A model whose tensors have two rows of 16, each with one value throughout.
    pub fn model(&self, name: &str, config: Value, values: &[(&str, f64)]) {
        let tensors = values.iter().map(|&(name, value)| filled(name, 2, value)).collect_vec();
        self.tensors(&format!("{name}/model"), &tensors);
        self.write(&format!("{name}/config.json"), config);
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Finished {
        let done = shell(self.path(), &format!("aggplan run {words}"));
        assert_eq!(done.status, 0, "{}", done.errors);
        done
    }

    #[track_caller]
    pub fn refuses(&self, words: &str, naming: &[&str]) -> String {
        let done = shell(self.path(), &format!("aggplan run {words}"));
        let names_all = naming.iter().all(|word| done.errors.contains(word));
        assert!(done.status == 1 && names_all, "{naming:?} are not all in: {}", done.errors);
        done.errors
    }

    pub fn files(&self, folder: &str) -> Vec<String> {
        let found = shell(&self.path().join(folder), "find . -type f").out;
        found.lines().map(|line| line[2..].to_owned()).sorted().collect()
    }

    pub fn read(&self, path: &str) -> Vec<Tensor> {
        let source = Source::file(self.path().join(path)).unwrap();
        let outputs = run(&recipe("mean").input("X", source)).unwrap();
        outputs.get("result").unwrap().tensors().to_vec()
    }

    /// The name and the first value of each tensor.
    pub fn firsts(&self, path: &str) -> Value {
        self.read(path).iter().map(|it| (it.name().to_owned(), floats(it)[0] as i64)).collect()
    }

    pub fn config(&self, folder: &str) -> Value {
        let text = fs::read_to_string(self.path().join(folder).join("config.json")).unwrap();
        serde_json::from_str(&text).unwrap()
    }
}

pub fn filled(name: &str, rows: usize, value: f64) -> Tensor {
    tensor(name, DType::F32, &[rows, 16], &vec![value; rows * 16])
}

const KEPT: [&str; 9] = [
    "1_Pooling/config.json",
    "2_Dense/config.json",
    "README.md",
    "additional_chat_templates/tools.jinja",
    "modeling_own.py",
    "modules.json",
    "scheduler/scheduler_config.json",
    "vocab-src.json",
    "vocab.pt.json",
];

fn sentence_model(desk: &Desk, name: &str, value: f64) {
    desk.model(name, json!({ "model_type": "bert" }), &[("w", value)]);
    desk.tensors(&format!("{name}/2_Dense/model"), &[filled("w", 2, 10.0 * value)]);
    KEPT.iter().for_each(|file| desk.write(&format!("{name}/{file}"), "{}"));
}

#[test]
fn subfolders_are_merged_and_all_other_files_of_the_model_are_copied() {
    let desk = Desk::new();
    sentence_model(&desk, "a", 1.0);
    sentence_model(&desk, "b", 3.0);
    let others =
        ".gitattributes .cache/x optimizer.pt trainer_state.json training_args.bin tf_model.h5
        pytorch_model.bin pytorch_model.bin.index.json onnx/model.onnx onnx/config.json
        2_Dense/pytorch_model.bin runs/today/events.out.tfevents.1 __pycache__/own.pyc";
    others.split_whitespace().for_each(|file| desk.write(&format!("a/{file}"), "x"));
    desk.model("a/checkpoint-500", json!({}), &[("w", 9.0)]);
    desk.model("a/best", json!({ "model_type": "bert" }), &[("w", 9.0)]);
    symlink("..", desk.path().join("a/1_Pooling/up")).unwrap();
    fs::create_dir(desk.path().join("a/3_Normalize")).unwrap();

    let errors = desk.run("mean a b -o out/").errors;
    assert!(
        errors.starts_with("note: a has other weights") && errors.lines().count() == 1,
        "{errors}"
    );
    assert_eq!(desk.firsts("out/model.safetensors"), json!({ "w": 2 }));
    assert_eq!(desk.firsts("out/2_Dense/model.safetensors"), json!({ "w": 20 }));
    let own = ["2_Dense/model.safetensors", "config.json", "model.safetensors"];
    assert_eq!(desk.files("out"), KEPT.into_iter().chain(own).sorted().collect_vec());
    assert!(desk.path().join("out/3_Normalize").is_dir());

    desk.run("mean a b --exclude '2_Dense/*' -o out/");
    assert_eq!(desk.firsts("out"), json!({ "w": 2, "2_Dense/w": 10 }));
}

#[test]
fn what_a_run_wrote_the_next_may_replace_but_nothing_of_the_users() {
    let desk = Desk::new();
    sentence_model(&desk, "a", 1.0);
    desk.model("plain", json!({}), &[("w", 5.0)]);
    desk.run("mean a -o out/");
    for file in ["out/README.md", "out/2_Dense/notes.txt"] {
        desk.write(file, "my own words");
        desk.refuses("mean plain -o out/ --force", &[&file[4..], "not replaced"]);
        fs::remove_file(desk.path().join(file)).unwrap();
    }
    desk.run("mean plain -o out/");
    assert_eq!(desk.files("out"), ["config.json", "model.safetensors"]);

    desk.model("out/mine", json!({}), &[("w", 5.0)]);
    desk.refuses("mean plain -o out/", &["mine/", "not replaced"]);

    // A base that its library wrote loses nothing to its next version.
    sentence_model(&desk, "b", 3.0);
    desk.run("task_arithmetic b -i base=a -o a/");
    assert_eq!(desk.firsts("a"), json!({ "w": 3, "2_Dense/w": 30 }));
}

#[test]
fn a_merge_in_place_leaves_the_users_files_theirs() {
    let desk = Desk::new();
    desk.model("mine", json!({}), &[("w", 1.0)]);
    desk.model("plain", json!({}), &[("w", 5.0)]);
    desk.write("mine/notes.txt", "the only copy");
    desk.run("mean mine -o copy/");
    for folder in ["mine", "copy"] {
        desk.run(&format!("task_arithmetic plain -i base={folder} -o {folder}/"));
    }
    desk.refuses("mean plain -o mine/", &["notes.txt", "not replaced"]);
    desk.run("mean plain -o copy/");
}

#[test]
fn a_pipeline_keeps_the_names_of_its_files_of_weights() {
    let desk = Desk::new();
    for (name, value) in [("a", 1.0), ("b", 3.0)] {
        desk.write(&format!("{name}/model_index.json"), json!({ "unet": [], "text_encoder": [] }));
        let unet = [filled("down", 20, value), filled("up", 20, value)];
        desk.tensors(&format!("{name}/unet/diffusion_pytorch_model.fp16"), &unet);
        desk.tensors(&format!("{name}/text_encoder/model"), &[filled("up", 2, 2.0 * value)]);
        desk.tensors(&format!("{name}/all-in-one"), &unet);
    }
    desk.run("mean a b -o out/ --shard-size 2000");
    let files = [
        "model_index.json",
        "text_encoder/model.safetensors",
        "unet/diffusion_pytorch_model.fp16-00001-of-00002.safetensors",
        "unet/diffusion_pytorch_model.fp16-00002-of-00002.safetensors",
        "unet/diffusion_pytorch_model.safetensors.index.fp16.json",
    ];
    assert_eq!(desk.files("out"), files);
    assert_eq!(desk.firsts("out"), json!({ "unet/down": 2, "unet/up": 2, "text_encoder/up": 4 }));
    desk.run("mean a/text_encoder -o out/");
    assert_eq!(desk.files("out"), ["model.safetensors"]);
}

#[test]
fn a_folder_that_is_no_whole_model_is_refused() {
    let desk = Desk::new();
    desk.model("runs/a", json!({}), &[("w", 1.0)]);
    desk.refuses("mean runs", &["neither model.safetensors"]);
    desk.write("runs/a/2_Dense/pytorch_model.bin", "x");
    desk.refuses("mean runs/a", &["2_Dense/pytorch_model.bin", "not a PyTorch file"]);
}

#[test]
fn packed_weights_are_refused_however_that_shows() {
    let desk = Desk::new();
    desk.model("mlx", json!({ "quantization": { "bits": 4 } }), &[("w", 1.0)]);
    desk.model("gptq", json!({}), &[("w", 1.0)]);
    desk.write("gptq/quantize_config.json", "{}");
    desk.tensors(
        "file",
        &[tensor("q.qweight", DType::I32, &[1], &[7.0]), filled("q.scales", 1, 1.0)],
    );
    for model in ["mlx", "gptq", "file.safetensors"] {
        desk.refuses(&format!("mean {model}"), &[model, "quantized"]);
    }
}

#[test]
fn names_are_matched_as_transformers_matches_them() {
    let desk = Desk::new();
    let old = [("wte.weight", 1.0), ("h.0.LayerNorm.gamma", 1.0), ("h.0.attn.bias", 1.0)];
    desk.model("old", json!({}), &[&old[..], &[("conv.weight_g", 1.0)]].concat());
    let new = [
        ("transformer.wte.weight", 3.0),
        ("transformer.h.0.LayerNorm.weight", 5.0),
        ("transformer.conv.parametrizations.weight.original0", 7.0),
        ("transformer.position_ids", 0.0),
    ];
    desk.model("new", json!({}), &new);
    let errors = desk.run("mean old new -o out/").errors;
    assert!(
        errors.lines().all(|line| line.starts_with("note:")) && errors.contains("transformer.")
    );
    let expected = json!({ "wte.weight": 2, "h.0.LayerNorm.gamma": 3, "conv.weight_g": 4 });
    assert_eq!(desk.firsts("out"), expected);

    // The result has the base's config, and so its names.
    desk.run("task_arithmetic old -i base=new -p scale=0.5 -o out/");
    assert_eq!(desk.firsts("out")["transformer.h.0.LayerNorm.weight"], 3);
}

#[test]
fn names_that_only_look_alike_are_not_matched() {
    let desk = Desk::new();
    desk.model("bare", json!({}), &[("w", 1.0)]);
    desk.model("towers", json!({}), &[("text.w", 1.0), ("vision.w", 1.0)]);
    let message = desk.refuses("mean bare towers", &["share no tensor"]);
    assert!(!message.contains("--mismatch"), "{message}");
    desk.refuses("task_arithmetic towers -i base=bare --mismatch base", &["towers", "add nothing"]);

    desk.model("biased", json!({}), &[("attn.weight", 1.0), ("attn.bias", 1.0)]);
    desk.model("unbiased", json!({}), &[("attn.weight", 1.0)]);
    desk.refuses("mean biased unbiased", &["\"attn.bias\""]);
}

#[test]
fn one_line_tells_what_is_merged_filled_in_and_cut() {
    let desk = Desk::new();
    desk.model("base", json!({}), &[("bert.a", 1.0), ("bert.b", 1.0), ("cls.bias", 1.0)]);
    desk.model("tuned", json!({}), &[("a", 3.0), ("b", 3.0), ("classifier", 3.0)]);
    let errors = desk.run("task_arithmetic tuned -i base=base --mismatch base -o out/").errors;
    let line = "warning: tuned: 2 tensors merged, 1 filled in from the base (\"cls.bias\"), 1 cut (\"classifier\")";
    assert_eq!(errors.lines().filter(|it| it.starts_with("warning")).collect_vec(), [line]);
    assert_eq!(desk.firsts("out"), json!({ "bert.a": 3, "bert.b": 3, "cls.bias": 1 }));
}

#[test]
fn stored_copies_of_a_tied_tensor_stay_equal() {
    let families: [&[&str]; 5] = [
        &["model.embed_tokens.weight", "lm_head.weight"],
        &[
            "shared.weight",
            "encoder.embed_tokens.weight",
            "decoder.embed_tokens.weight",
            "lm_head.weight",
        ],
        &["model.decoder.embed_tokens.weight", "proj_out.weight"],
        &["bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"],
        &["cls.predictions.bias", "cls.predictions.decoder.bias"],
    ];
    for names in families {
        let desk = Desk::new();
        let config = json!({ "model_type": "any" });
        let all = |value| names.iter().map(|&name| (name, value)).collect_vec();
        desk.model("base", config.clone(), &all(1.0));
        desk.model("all", config.clone(), &all(2.0));
        desk.model("last", config.clone(), &all(2.0)[names.len() - 1..]);
        let jobs = [
            "dare all last -i base=base -p density=0.5".to_owned(),
            "dare all/model* -i base=base/model.safetensors -p density=0.5".to_owned(),
            format!("mean base all --include {}", names[0]),
            format!("mean base all --include {}", names[1]),
        ];
        for job in jobs {
            desk.run(&format!("{job} -o out/"));
            let values = desk.read("out").iter().map(floats).collect_vec();
            assert!(values.len() == names.len() && values.iter().all_equal(), "{job}: {names:?}");
            assert!(values[0].iter().any(|&value| value > 1.0), "{job}: {names:?}");
        }
        desk.run("mean last base -o out/");
        assert_eq!((desk.read("out").len(), desk.config("out")), (1, config));
    }
}

#[test]
fn a_head_of_its_own_unties_a_decoder_and_no_other_model() {
    let desk = Desk::new();
    let config = |is_tied| json!({ "model_type": "any", "tie_word_embeddings": is_tied });
    desk.model("tied", config(true), &[("wte.weight", 2.0)]);
    // transformers keeps a stored head that differs, whatever the config says.
    desk.model("own", config(true), &[("wte.weight", 4.0), ("lm_head.weight", 10.0)]);
    desk.run("mean tied own -o out/");
    assert_eq!(desk.firsts("out"), json!({ "wte.weight": 3, "lm_head.weight": 6 }));
    assert_eq!(desk.config("out"), config(false));

    desk.model("t5", config(true), &[("shared.weight", 2.0)]);
    let own = [("shared.weight", 4.0), ("lm_head.weight", 10.0)];
    desk.model("flan", config(false), &own);
    desk.model("untold", config(true), &own);
    for models in ["t5 flan", "flan t5", "t5 untold"] {
        desk.refuses(&format!("mean {models}"), &["tie_word_embeddings", "lm_head.weight"]);
    }
    let resaved = json!({ "tie_word_embeddings": true, "scale_decoder_outputs": false });
    desk.model("resaved", resaved.clone(), &own);
    desk.run("mean resaved flan -o out/");
    assert_eq!(desk.config("out"), resaved);
}

#[test]
fn checkpoints_in_memory_keep_their_ties() {
    let row = |value| [filled("wte.weight", 2, value), filled("lm_head.weight", 2, value)];
    let rows = [row(1.0), row(3.0)];
    let job = recipe("mean").input("X", Source::checkpoints(&rows)).include("wte.*");
    assert_eq!(result(&job), [2.0; 64]);
}

#[test]
fn a_token_id_has_one_meaning_in_all_models() {
    let piece = |text: &str| format!("\n\u{3}\n\u{1}{text}");
    let added = |text| json!({ "model": { "vocab": { "a": 0 } }, "added_tokens": [{ "id": 1, "content": text }] });
    let files: [(&str, &dyn Fn(&'static str) -> String); 6] = [
        ("tokenizer.json", &|text| added(text).to_string()),
        ("tokenizer.json", &|text| {
            json!({ "model": { "vocab": [["a", 0.0], [text, -1.0]] } }).to_string()
        }),
        ("vocab.txt", &|text| format!("a\n{text}\n")),
        ("vocab.json", &|text| json!({ "a": 0, text: 1 }).to_string()),
        ("added_tokens.json", &|text| json!({ text: 1 }).to_string()),
        ("spiece.model", &|text| piece("a") + &piece(text)),
    ];
    for (file, content) in files {
        let desk = Desk::new();
        desk.tensors("base/model", &[filled("wte.weight", 1, 1.0), filled("w", 2, 1.0)]);
        for (name, token) in [("one", "x"), ("other", "y")] {
            desk.model(name, json!({}), &[("wte.weight", 1.0), ("w", 1.0)]);
            desk.write(&format!("{name}/{file}"), content(token));
        }
        desk.refuses(
            "mean one other",
            &["id 1 is \"x\" in one, but \"y\" in other", "--exclude 'wte.weight'"],
        );
        desk.run("mean one other --exclude wte.weight");
        // The rows in which they differ are cut.
        desk.run("mean one other -i base=base --mismatch base");
    }
}

#[test]
fn a_label_has_one_meaning_in_all_models() {
    let desk = Desk::new();
    for (name, labels) in
        [("a", ["NEG", "POS"]), ("b", ["POS", "NEG"]), ("unnamed", ["LABEL_0", "LABEL_1"])]
    {
        let config = json!({ "id2label": { "0": labels[0], "1": labels[1] } });
        desk.model(
            name,
            config,
            &[("classifier.weight", 1.0), ("token_type_embeddings.weight", 1.0)],
        );
    }
    desk.refuses(
        "mean unnamed a b",
        &["id2label", "\"NEG\" in a", "\"POS\" in b", "--exclude 'classifier.weight'"],
    );
    assert_eq!(desk.run("mean a b --exclude classifier.weight").errors, "");
    assert_eq!(desk.run("mean a unnamed").errors, "");
}

#[test]
fn configs_that_compute_differently_warn() {
    let desk = Desk::new();
    let rope = |theta| json!({ "rope_parameters": { "rope_theta": theta, "rope_type": "default" }, "dropout": 0.1 });
    desk.model("a", json!({}), &[("w", 1.0)]);
    desk.write(
        "a/config.json",
        r#"{"rope_theta": 10000, "rope_scaling": null, "dropout": 0, "limit": Infinity}"#,
    );
    desk.model("resaved", rope(1e4), &[("w", 1.0)]);
    desk.model("longer", rope(1e6), &[("w", 1.0)]);
    assert_eq!(desk.run("mean a resaved").errors, "");
    let warning = "warning: config.json of longer differs from that of a: rope_theta is 1000000.0, not 10000\n";
    assert_eq!(desk.run("mean a resaved longer").errors, warning);

    desk.write("a/1_Pooling/config.json", json!({ "pooling_mode": "cls" }));
    desk.write("resaved/1_Pooling/config.json", json!({ "pooling_mode": "mean" }));
    assert!(desk.run("mean a resaved").errors.contains("1_Pooling/config.json of resaved"));
}
