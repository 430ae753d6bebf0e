//! PEFT's `adapter_config.json`.

use std::{collections::BTreeMap, path::Path};

use regex_lite::{Regex, RegexBuilder};
use serde_json::{Map, Value};

use crate::{
    Result,
    error::{invalid, require},
    storage::{InputFile, read_text},
    tensors::folder::WeightFiles,
};

/// The key under which diffusers puts the configs into the header of a safetensors file.
const IN_HEADER: &str = "lora_adapter_metadata";
const MOST_BYTES: u64 = 16 << 20;
const MOST_IN_HEADER: usize = 16;
const MOST_REGEXES: usize = 2000;
const MOST_REGEX_BYTES: usize = 16 << 10;
/// PEFT's default for both `r` and `lora_alpha`.
const DEFAULT: f64 = 8.0;

/// The keys that are understood here, or that change nothing in what a saved adapter adds to its model.
/// Any other key that is set is a variant which we do not know.
const KNOWN_KEYS: [&str; 35] = [
    "alpha_pattern",
    "astra_config",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_bias",
    "lora_dropout",
    "lora_ga_config",
    "megatron_core",
    "merge_weights",
    "modules_to_save",
    "modules_to_tie",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "target_modules_to_tie",
    "task_type",
    "use_dora",
    "use_rslora",
];
/// The ways to start training that leave the base as it is. PiSSA, OLoRA, CorDA and LoftQ do not.
const PLAIN_STARTS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

pub(crate) struct AdapterConfig {
    pub file: InputFile,
    pub json: Map<String, Value>,
    ranks: Setting,
    alphas: Setting,
}

/// A number for each module.
struct Setting {
    usual: f64,
    /// The first that matches wins.
    patterns: Vec<(Pattern, f64)>,
}

/// It matches the end of a module's path, from its start or after a dot.
enum Pattern {
    /// A whole path. An exact adapter may have thousands of these.
    Path(String),
    Regex(Regex),
}

impl Pattern {
    fn new(text: &str) -> Result<Self, regex_lite::Error> {
        let path = text.trim_start_matches('^').replace('\\', "");
        if text == format!("^{}", regex_lite::escape(&path)) {
            return Ok(Self::Path(path));
        }
        let whole = format!(r"^(?:.*\.)?(?:{text})$");
        RegexBuilder::new(&whole).size_limit(MOST_REGEX_BYTES).build().map(Self::Regex)
    }

    fn matches(&self, module: &str) -> bool {
        match self {
            Self::Path(path) => path == module,
            Self::Regex(regex) => regex.is_match(module),
        }
    }
}

impl Setting {
    fn new(json: &Map<String, Value>, key: &str, key_of_patterns: &str) -> Result<Self> {
        let number = |value: &Value| {
            value.as_f64().ok_or_else(|| invalid!("`{key}` must be a number, not {value}"))
        };
        let given = json.get(key_of_patterns).filter(|it| is_set(it));
        let not_a_map = || invalid!("`{key_of_patterns}` must map patterns to numbers");
        let given = given.map(|it| it.as_object().ok_or_else(not_a_map)).transpose()?;
        let mut patterns = Vec::new();
        let mut regexes = 0;
        for (text, value) in given.into_iter().flatten() {
            let pattern = Pattern::new(text).map_err(|cause| {
                invalid!("`{key_of_patterns}` has {text:?}, which cannot be used: {cause}")
            })?;
            regexes += usize::from(matches!(pattern, Pattern::Regex(_)));
            require!(
                regexes <= MOST_REGEXES,
                "`{key_of_patterns}` is over the limit of 2,000 patterns"
            );
            patterns.push((pattern, number(value)?));
        }
        Ok(Self { usual: json.get(key).map_or(Ok(DEFAULT), number)?, patterns })
    }

    fn of(&self, module: &str) -> f64 {
        let found = self.patterns.iter().find(|(pattern, _)| pattern.matches(module));
        found.map_or(self.usual, |&(_, number)| number)
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(items) => !items.is_empty(),
        _ => true,
    }
}

fn parse(text: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| invalid!("it is not a JSON object: {cause}"))
}

fn refuse_variants(json: &Map<String, Value>) -> Result<()> {
    let method = json.get("peft_type").and_then(Value::as_str).unwrap_or("LORA");
    require!(
        method.eq_ignore_ascii_case("LORA"),
        "its method is {method}, and only LORA is supported"
    );
    for (key, value) in json {
        require!(
            !is_set(value) || KNOWN_KEYS.contains(&&**key) || key.starts_with("unsloth"),
            "it sets `{key}`, a variant of LoRA that is not supported; merge it into its model with PEFT first"
        );
    }
    if let Some(Value::String(start)) = json.get("init_lora_weights") {
        require!(
            PLAIN_STARTS.contains(&&*start.to_lowercase()),
            "its `init_lora_weights` is {start:?}, so it is for an altered base; convert it to plain LoRA with PEFT first"
        );
    }
    Ok(())
}

impl AdapterConfig {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, _) = InputFile::open(path)?;
        let text = read_text(path, MOST_BYTES)?;
        let config = parse(&text).and_then(|json| Self::new(file, json));
        config.map_err(|error| error.within(path.display().to_string()))
    }

    /// Those that diffusers has put into a safetensors file, by the prefix of their modules, such as `unet.`.
    pub(super) fn in_header(path: &Path) -> Result<BTreeMap<String, Self>> {
        let Some(text) = WeightFiles::metadata(path, IN_HEADER)? else {
            return Ok(BTreeMap::new());
        };
        let mut by_prefix = BTreeMap::<String, Map<_, _>>::new();
        for (name, value) in parse(&text).map_err(|error| error.within(IN_HEADER))? {
            let (prefix, key) = name.split_at(name.rfind('.').map_or(0, |at| at + 1));
            by_prefix.entry(prefix.into()).or_default().insert(key.into(), value);
        }
        require!(
            by_prefix.len() <= MOST_IN_HEADER,
            "`{IN_HEADER}` is over the limit of 16 configs"
        );
        let (file, _) = InputFile::open(path)?;
        let config = |json| Self::new(file.clone(), json).map_err(|error| error.within(IN_HEADER));
        by_prefix.into_iter().map(|(prefix, json)| Ok((prefix, config(json)?))).collect()
    }

    fn new(file: InputFile, json: Map<String, Value>) -> Result<Self> {
        refuse_variants(&json)?;
        let ranks = Setting::new(&json, "r", "rank_pattern")?;
        let alphas = Setting::new(&json, "lora_alpha", "alpha_pattern")?;
        Ok(Self { file, json, ranks, alphas })
    }

    pub fn is_set(&self, key: &str) -> bool {
        self.json.get(key).is_some_and(is_set)
    }

    pub(super) fn has_magnitudes(&self) -> bool {
        self.is_set("use_dora")
    }

    /// That of a module whose factors have this rank.
    pub(super) fn scale(&self, module: &str, rank: usize) -> Result<f64> {
        let told = self.ranks.of(module);
        require!(
            told == rank as f64,
            "{module:?} has the rank {rank}, but its config gives it {told}, so its scale is not known"
        );
        Ok(self.alphas.of(module) / if self.is_set("use_rslora") { told.sqrt() } else { told })
    }
}
