//! A model's `config.json`, or another file of settings. It is kept as text, so that a copy differs only where it must.

use std::{ops::Range, path::Path};

use serde_json::Value;

use super::Splice;
use crate::{
    DType, Error, Result,
    error::{diagnostic, invalid, require},
    storage::{InputFile, exists},
    tensors::quantization::{Quantization, Scheme},
};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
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
    /// What was taken out of the text about weights in f8.
    scheme: Option<Scheme>,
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
    /// The config of the model as it is read. Since f8 is decoded, its `quantization_config` is taken out.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        Self::read_file(&folder.join(CONFIG))
    }

    pub fn read_file(path: &Path) -> Result<Option<Self>> {
        Ok(InputFile::text_if_any(path, MOST_BYTES)?.map(Self::of_text))
    }

    pub fn of_text(text: String) -> Self {
        Self::without_float8(&text)
    }

    /// The values in a file, or null if there is no such file.
    pub fn json_at(path: &Path) -> Result<Value> {
        let Some(config) = Self::read_file(path)? else { return Ok(Value::Null) };
        config.to_json().map_err(|cause| invalid!("{}: {cause}", path.display()))
    }

    /// Puts the JSON `value` at a JSON pointer.
    pub fn set(&mut self, pointer: &str, value: &str) -> Result<()> {
        let splice = Splice::setting(self.text.bytes(), pointer, value);
        let Splice { place, text } =
            splice.ok_or_else(|| invalid!("it has no place for {pointer}"))?;
        self.text.replace_range(place.start as usize..place.end as usize, &text);
        Ok(())
    }

    /// A model of several parts may say it more than once. Any other quantization stays in the text.
    fn without_float8(mut rest: &str) -> Self {
        let key = format!("\"{}\"", QUANTIZATION_KEYS[0]);
        let mut config = Self::default();
        while let Some((before, after_key)) = rest.split_once(&key) {
            config.text += before;
            let Some((value, after)) = leading_value(after_key) else {
                rest = &rest[before.len()..];
                break;
            };
            let Some(scheme) = Scheme::of(&value) else {
                config.text += &rest[before.len()..rest.len() - after.len()];
                rest = after;
                continue;
            };
            config.scheme.get_or_insert_default().extend(scheme);
            // One of the commas beside it goes too.
            match after.trim_start().strip_prefix(',') {
                Some(next) => rest = next.trim_start(),
                None => {
                    let kept = config.text.trim_end().trim_end_matches(',').len();
                    config.text.truncate(kept);
                    rest = after;
                }
            }
        }
        config.text += rest;
        config
    }

    pub(super) fn quantization(&self) -> Quantization {
        let name = self.outermost("dtype").or(self.outermost("torch_dtype")).unwrap_or_default();
        let dtype = name.trim_matches('"').replace("float", "f").parse::<DType>().ok();
        Quantization { scheme: self.scheme.clone(), dtype: dtype.filter(|it| it.is_float()) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Refuses a model whose usual files are not its weights.
    pub(super) fn check_holds_weights(&self, folder: &Path) -> Result<()> {
        let is_set = |key| {
            self.words(key).into_iter().any(|it| !["null", "false"].contains(&&self.text[it.place]))
        };
        let mut sign = QUANTIZATION_KEYS.into_iter().find(|key| is_set(key));
        for name in QUANTIZATION_FILES {
            if sign.is_none() && exists(&folder.join(name))? {
                sign = Some(name);
            }
        }
        if let Some(sign) = sign {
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

/// The value that follows a key, and the text after that value.
fn leading_value(after_key: &str) -> Option<(Value, &str)> {
    let text = after_key.trim_start().strip_prefix(':')?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}
