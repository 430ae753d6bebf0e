//! LoRA adapters as rows and as results, against products that are worked out here.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use aggplan::{
    Adapters, BlockFormat, Configuration, Constraint, DType, Error, Exec, Job, NonFinite, Outputs,
    Rank, Runtime, Sink, Source, Tensor,
};
use itertools::{Itertools, iproduct};
use nalgebra::DMatrix;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    assert_close, assert_refused,
    double::Double,
    normal, program, recipe, run, runtime,
    support::{floats, safetensors, tensor},
};

type Matrix = DMatrix<f64>;
const PREFIX: &str = "base_model.model.";
const FORMATS: [BlockFormat; 2] = [BlockFormat::LowRank, BlockFormat::Dense];

/// Its values are those of an f32.
fn random(seed: u64, rows: usize, columns: usize) -> Matrix {
    let values = normal(seed, rows * columns).into_iter().map(|it| f64::from(it as f32));
    Matrix::from_row_iterator(rows, columns, values)
}

fn stored(name: &str, matrix: &Matrix) -> Tensor {
    tensor(name, DType::F32, &[matrix.nrows(), matrix.ncols()], matrix.transpose().as_slice())
}

fn matrix(tensor: &Tensor) -> Matrix {
    let values = floats(tensor);
    Matrix::from_row_slice(tensor.shape()[0], values.len() / tensor.shape()[0], &values)
}

#[track_caller]
fn assert_same(found: &Matrix, expected: &Matrix) {
    assert_eq!(found.shape(), expected.shape());
    let distance = (found - expected).amax();
    assert!(distance <= 2e-6 * expected.amax().max(1e-30), "{distance} of {}", expected.amax());
}

fn truncated(matrix: &Matrix, rank: usize) -> Matrix {
    let eigen = (matrix * matrix.transpose()).symmetric_eigen();
    let values = eigen.eigenvalues;
    let order = (0..values.len()).sorted_by(|&a, &b| values[b].total_cmp(&values[a]));
    let best = eigen.eigenvectors.select_columns(&order.take(rank).collect_vec());
    &best * (best.transpose() * matrix)
}

/// The factors of one module.
#[derive(Clone)]
struct Pair {
    up: Matrix,
    down: Matrix,
}

impl Pair {
    fn new(seed: u64, [outputs, inputs]: [usize; 2], rank: usize) -> Self {
        Self { up: random(2 * seed, outputs, rank), down: random(2 * seed + 1, rank, inputs) }
    }

    fn product(&self) -> Matrix {
        &self.up * &self.down
    }

    fn named(&self, module: &str, [down, up]: [&str; 2]) -> Vec<Tensor> {
        vec![
            stored(&format!("{module}.{down}"), &self.down),
            stored(&format!("{module}.{up}"), &self.up),
        ]
    }

    fn of(&self, module: &str) -> Vec<Tensor> {
        self.named(&format!("{PREFIX}{module}"), ["lora_A.weight", "lora_B.weight"])
    }
}

struct Shelf(TempDir);

impl Shelf {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn folder(&self, name: &str, files: [&str; 2], config: &Value, tensors: &[Tensor]) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(&path).unwrap();
        fs::write(path.join(files[0]), config.to_string()).unwrap();
        safetensors(&path, files[1], tensors);
        path
    }

    fn adapter(&self, name: &str, config: Value, tensors: &[Tensor]) -> PathBuf {
        self.folder(name, ["adapter_config.json", "adapter_model"], &config, tensors)
    }

    fn model(&self, name: &str, config: Value, tensors: &[Tensor]) -> PathBuf {
        self.folder(name, ["config.json", "model"], &config, tensors)
    }

    /// An adapter of the scale 1 for each pair, on the module `q`.
    fn plain(&self, pairs: &[Pair]) -> Source<'static> {
        let write = |(at, pair): (usize, &Pair)| {
            let rank = pair.down.nrows();
            self.adapter(
                &format!("lora{at}"),
                json!({ "r": rank, "lora_alpha": rank }),
                &pair.of("q"),
            )
        };
        Source::files(pairs.iter().enumerate().map(write)).unwrap()
    }
}

fn source(path: &Path) -> Source<'static> {
    Source::file(path).unwrap()
}

fn pairs(count: u64, shape: [usize; 2], rank: usize) -> Vec<Pair> {
    (0..count).map(|seed| Pair::new(seed, shape, rank)).collect()
}

fn tensors(outputs: &Outputs) -> BTreeMap<&str, &Tensor> {
    outputs.get("result").unwrap().tensors().iter().map(|it| (it.name(), it)).collect()
}

/// B·A of a module of an adapter that was written to memory.
fn product(outputs: &Outputs, module: &str) -> Matrix {
    let factor =
        |which| matrix(tensors(outputs)[&*format!("{PREFIX}{module}.lora_{which}.weight")]);
    factor("B") * factor("A")
}

fn rank(outputs: &Outputs, module: &str) -> usize {
    tensors(outputs)[&*format!("{PREFIX}{module}.lora_A.weight")].shape()[0]
}

/// The same job on the products themselves.
fn on_products(job: &Job<'static>, products: &[Matrix]) -> Outputs {
    let dense = |it: &Matrix| {
        tensor("q.weight", DType::F64, &[it.nrows(), it.ncols()], it.transpose().as_slice())
    };
    let rows = products.iter().map(|it| [dense(it)]).collect_vec();
    run(&job.clone().input("X", Source::checkpoints(&rows))).unwrap()
}

/// Runs a fold in each format, and compares some of its tensors.
#[track_caller]
fn assert_folds(adapter: &Path, base: &Path, expected: &[(&str, Matrix)]) {
    let job = recipe("mean").input("X", source(adapter)).input("base", source(base));
    let mut formats = 0;
    for format in FORMATS {
        let outputs = match run(&job.clone().constrain(Constraint::Format(format))) {
            Err(error) if error.to_string().contains("format=low_rank") => continue,
            outputs => outputs.unwrap(),
        };
        formats += 1;
        for (name, expected) in expected {
            assert_same(&matrix(tensors(&outputs)[name]), expected);
        }
    }
    assert!(formats > 0);
}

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

fn rules() -> Vec<Job<'static>> {
    vec![
        recipe("mean").input("weights", Source::numbers(&[1.0, 2.0, 0.0, 4.0, 5.0])),
        recipe("clipped_mean").input("base", Source::number(0.0)).param("bound", 50.0),
        recipe("centered_clip").input("base", Source::number(0.0)).param("bound", 50.0),
        recipe("krum").param("faulty", 1.0),
        recipe("geometric_median"),
        recipe("karcher"),
        recipe("task_arithmetic").input("base", Source::number(0.0)),
    ]
}

#[test]
fn rules_give_on_cores_what_they_give_on_products_in_any_gauge() {
    let shelf = Shelf::new();
    let mut pairs = (0..5).map(|at| Pair::new(at, [40, 30], 1 + at as usize % 3)).collect_vec();
    // Clients start from one A, and one may be far off.
    pairs[3].down = pairs[0].down.clone();
    pairs[4].up *= 1024.0;
    let products = pairs.iter().map(Pair::product).collect_vec();
    let regauged = pairs.iter().map(|pair| {
        let rank = pair.down.nrows();
        let mixing = random(7, rank, rank) + Matrix::identity(rank, rank) * 4.0;
        Pair { up: &pair.up * &mixing, down: mixing.try_inverse().unwrap() * &pair.down }
    });
    let regauged = regauged.collect_vec();
    for (pairs, job, format) in iproduct!([&pairs, &regauged], rules(), FORMATS) {
        let expected = matrix(&on_products(&job, &products).get("result").unwrap().tensors()[0]);
        let job = job.input("X", shelf.plain(pairs)).constrain(Constraint::Format(format));
        assert_same(&product(&run(&job).unwrap(), "q"), &expected);
    }
}

#[test]
fn a_base_stays_out_of_the_cores_unless_a_norm_needs_it() {
    let shelf = Shelf::new();
    let pairs = pairs(5, [40, 30], 2);
    let weight = random(99, 40, 30);
    let other = random(98, 3, 3);
    let base =
        shelf.model("base", json!({}), &[stored("q.weight", &weight), stored("k.weight", &other)]);
    let models = pairs.iter().map(|pair| &weight + pair.product()).collect_vec();
    let cases = [
        (recipe("krum").param("faulty", 1.0), false, true),
        (recipe("clipped_mean").param("bound", 40.0), true, true),
        (recipe("task_arithmetic"), true, true),
        (recipe("sum"), false, false),
        (recipe("ties").param("density", 0.5), true, false),
    ];
    for (job, reads_base, has_cores) in cases {
        let dense_base = Source::tensors([stored("q.weight", &weight)]);
        let dense = if reads_base { job.clone().input("base", dense_base) } else { job.clone() };
        let expected = matrix(&on_products(&dense, &models).get("result").unwrap().tensors()[0]);
        let job = job.input("X", shelf.plain(&pairs)).input("base", source(&base));
        let on_cores = job.clone().constrain(Constraint::Format(BlockFormat::LowRank));
        assert_eq!(runtime().optimize(&on_cores).is_ok(), has_cores);
        let job = if has_cores { on_cores } else { job };
        let outputs = run(&job).unwrap();
        assert_same(&matrix(tensors(&outputs)["q.weight"]), &expected);
        if has_cores {
            assert_eq!(matrix(tensors(&outputs)["k.weight"]), other);
        }
        let cut = run(&job.rank(3)).unwrap();
        let distance = (product(&cut, "q") - truncated(&(&expected - &weight), 3)).amax();
        assert!(distance < 1e-4, "{distance}");
    }
}

#[test]
fn a_weight_is_never_formed() {
    let shelf = Shelf::new();
    let pairs = pairs(5, [30_000, 30_000], 1);
    let rows = shelf.plain(&pairs);
    for job in rules() {
        let job = job.input("X", rows.clone());
        let plan = runtime().optimize(&job).unwrap();
        assert!(plan.explain().contains("Cores: ") && plan.may_change_rounding());
        assert!(rank(&plan.run().unwrap(), "q") <= 5);
    }
}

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
fn a_nan_spoils_only_its_own_row() {
    let shelf = Shelf::new();
    let mut pairs = pairs(3, [40, 30], 2);
    pairs[1].down[(0, 3)] = f64::NAN;
    for format in FORMATS {
        let job =
            recipe("mean").input("X", shelf.plain(&pairs)).constrain(Constraint::Format(format));
        assert_refused(run(&job), &["lora1", "q.weight", "NaN"]);
        let outputs = run(&job.non_finite(NonFinite::Drop)).unwrap();
        assert_same(&product(&outputs, "q"), &((pairs[0].product() + pairs[2].product()) / 2.0));
    }
}

#[test]
fn only_sums_norms_and_products_run_on_cores() {
    let shelf = Shelf::new();
    let rows = shelf.plain(&pairs(3, [40, 30], 2));
    let has_cores = |body: &str| {
        let job = program(body).input("X", rows.clone());
        runtime().optimize(&job.constrain(Constraint::Format(BlockFormat::LowRank))).is_ok()
    };
    for value in ["row_sum(X ^ 2) / size(X)", "dot(X, X)", "tensor_dot(X, sum(X))", "sqdist(X, X)"]
    {
        assert!(has_cores(&format!("output o = {value}")), "{value}");
    }
    let others =
        ["row_sum(X)", "row_norm(X + 1)", "row_max(abs(X))", "dot(X, index(mean(X)))", "X * 2"];
    for value in others {
        assert!(!has_cores(&format!("output o = {value}")), "{value}");
    }
    let with = |check: &str| {
        format!("{check}(row_max(abs(mean(X))) < 1e-3, \"small\")\noutput o = row_norm(X)")
    };
    assert!(has_cores(&with("warn")) && !has_cores(&with("require")));
}

#[test]
fn the_least_budget_and_any_threads_give_the_same_bits() {
    let shelf = Shelf::new();
    let pairs = pairs(3, [130, 90], 3);
    let base = shelf.model("base", json!({}), &[stored("q.weight", &random(9, 130, 90))]);
    let on_base = |job: Job<'static>| job.input("base", source(&base));
    for job in
        [recipe("geometric_median"), on_base(recipe("mean")), on_base(recipe("median")).rank(2)]
    {
        let job = job.input("X", shelf.plain(&pairs)).reproducible();
        let within = |bytes| Runtime::builder().memory(bytes).threads(1).build().unwrap();
        let Err(Error::Budget { least_bytes, .. }) = within(1000).optimize(&job) else {
            panic!("it fits")
        };
        let tight = within(least_bytes).optimize(&job).unwrap().run().unwrap();
        assert!(tight.iter().eq(run(&job).unwrap().iter()));
    }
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
fn executors_make_the_tiles_of_adapters_too() {
    let shelf = Shelf::new();
    let base = shelf.model("base", json!({}), &[stored("q.weight", &random(9, 130, 90))]);
    let rows = shelf.plain(&pairs(3, [130, 90], 3));
    let job = recipe("median").input("X", rows).input("base", source(&base));
    let cluster = Runtime::builder().cluster(Arc::new(Double::new(false))).build().unwrap();
    let remote = job.clone().constrain(Constraint::Exec(Exec::Cluster));
    let outputs = cluster.optimize(&remote).unwrap().run().unwrap();
    assert!(outputs.iter().eq(run(&job).unwrap().iter()));
}
