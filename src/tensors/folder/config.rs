//! A model's `config.json`. It is kept as text, so that a copy differs only where it must.

use std::{ops::Range, path::Path};

use serde_json::Value;

use crate::{
    DType, Error, Result,
    error::{diagnostic, require},
    storage::InputFile,
};

pub(crate) const CONFIG: &str = "config.json";
const MOST_BYTES: u64 = 32 << 20;
const TIED: &str = "tie_word_embeddings";
/// What transformers, MLX and compressed-tensors call it.
const QUANTIZATION_KEYS: [&str; 3] = ["quantization_config", "quantization", "compression_config"];
/// Where AutoGPTQ, AutoAWQ and others keep it instead.
const QUANTIZATION_FILES: [&str; 4] = [
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
    "hf_quant_config.json",
];

#[derive(Default, PartialEq)]
pub(crate) struct Config {
    text: String,
}

/// What a config says of the model's head.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tying {
    /// Whether the head is the embedding, if the config tells.
    pub is_tied: Option<bool>,
    /// Whether a T5 scales what goes into its head, which it long did exactly if it was tied.
    pub scales_outputs: Option<bool>,
    pub is_encoder_decoder: bool,
}

/// The value of a key, if that is one word.
struct Word {
    depth: usize,
    place: Range<usize>,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        Ok(InputFile::text_if_any(&folder.join(CONFIG), MOST_BYTES)?.map(|text| Self { text }))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Refuses a model whose usual files are not its weights.
    pub(super) fn check_holds_weights(&self, folder: &Path) -> Result<()> {
        let is_set = |key| {
            self.words(key).into_iter().any(|it| !["null", "false"].contains(&&self.text[it.place]))
        };
        let sign = QUANTIZATION_KEYS.into_iter().find(|key| is_set(key));
        if let Some(sign) =
            sign.or(QUANTIZATION_FILES.into_iter().find(|name| folder.join(name).exists()))
        {
            return Err(Error::invalid(diagnostic!(
                format!("{}: the model is quantized (it has {sign}), ", folder.display()),
                "so its tensors are codes and not weights; dequantize it first"
            )));
        }
        require!(
            !is_set("transformers_weights"),
            "{}: its config names its file of weights, which is not followed; give that file",
            folder.display()
        );
        Ok(())
    }

    pub(super) fn model_type(&self) -> Option<String> {
        self.outermost("model_type").map(str::to_owned)
    }

    pub(super) fn tying(&self) -> Tying {
        let flag = |key| self.outermost(key).map(|word| word == "true");
        // transformers has left the key out where it was true.
        let is_tied = flag(TIED).or(self.model_type().map(|_| true));
        Tying {
            is_tied,
            scales_outputs: flag("scale_decoder_outputs").or(is_tied),
            is_encoder_decoder: flag("is_encoder_decoder") == Some(true),
        }
    }

    /// Says that the model has a head of its own.
    pub fn untie(&mut self) {
        let has_own_key = self.words(TIED).iter().any(|word| word.depth <= 1);
        if !has_own_key && let Some(brace) = self.text.find('{') {
            let comma = if self.text[brace + 1..].trim_start().starts_with('}') { "" } else { "," };
            self.text.insert_str(brace + 1, &format!("\n  \"{TIED}\": false{comma}"));
        }
        for word in self.words(TIED).into_iter().rev() {
            self.text.replace_range(word.place, "false");
        }
    }

    pub fn set_dtype(&mut self, dtype: DType) {
        let name = format!("\"{}\"", dtype.name().replace('f', "float"));
        for key in ["torch_dtype", "dtype"] {
            for word in self.words(key).into_iter().rev() {
                if self.text[word.place.clone()].contains("float") {
                    self.text.replace_range(word.place, &name);
                }
            }
        }
    }

    /// Python writes `NaN` and `Infinity` as they are, which is no JSON. Here they become strings.
    pub fn to_json(&self) -> serde_json::Result<Value> {
        let mut json = String::with_capacity(self.text.len());
        let mut rest = self.text.trim_start_matches('\u{feff}');
        let mut is_in_string = false;
        while let Some(first) = rest.chars().next() {
            let constant =
                ["NaN", "Infinity", "-Infinity"].into_iter().find(|it| rest.starts_with(it));
            if !is_in_string && let Some(constant) = constant {
                json += &format!("\"{constant}\"");
                rest = &rest[constant.len()..];
                continue;
            }
            let letters = if first == '\\' { 2 } else { 1 };
            let length = rest.chars().take(letters).map(char::len_utf8).sum();
            json += &rest[..length];
            rest = &rest[length..];
            is_in_string ^= first == '"';
        }
        serde_json::from_str(&json)
    }

    fn outermost(&self, key: &str) -> Option<&str> {
        let word = self.words(key).into_iter().min_by_key(|word| word.depth)?;
        Some(&self.text[word.place])
    }

    /// The values of a key at any depth, in their order.
    fn words(&self, key: &str) -> Vec<Word> {
        let text = &self.text;
        let quoted = format!("\"{key}\"");
        let mut counted = 0;
        let mut depth = 0usize;
        let ends_word = |byte: u8| byte.is_ascii_whitespace() || b",}".contains(&byte);
        let mut words = Vec::new();
        for (at, _) in text.match_indices(&quoted) {
            let end = at + quoted.len();
            let passed = &text[counted..end];
            counted = end;
            depth =
                (depth + passed.matches('{').count()).saturating_sub(passed.matches('}').count());
            let Some(value) = text[end..].trim_start().strip_prefix(':') else { continue };
            let value = value.trim_start();
            let start = text.len() - value.len();
            if let Some(length) = value.bytes().take(256).position(ends_word) {
                words.push(Word { depth, place: start..start + length });
            }
        }
        words
    }
}
