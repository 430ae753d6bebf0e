//! The names that transformers 5 gives the tensors of some models as it loads them.
//!
//! A model's files keep the old names, but an adapter has those of the loaded model.

use serde_json::Value;

/// A piece of a name, and what replaces it. With `^`, the piece must be the name's start.
type Rule = (&'static str, &'static str);

/// A language model with towers for images or sound.
const TOWERS: &[Rule] = &[
    ("^language_model.lm_head.", "lm_head."),
    ("^language_model.model.", "model.language_model."),
    ("^vision_", "model.vision_"),
    ("^audio_tower.", "model.audio_tower."),
    ("^multi_modal_projector.", "model.multi_modal_projector."),
    ("^image_newline", "model.image_newline"),
    ("vision_tower.vision_model.", "vision_tower."),
];
const QWEN2_VL: &[Rule] = &[
    ("^visual.", "model.visual."),
    ("^model.embed_tokens.", "model.language_model.embed_tokens."),
    ("^model.layers.", "model.language_model.layers."),
    ("^model.norm.", "model.language_model.norm."),
];
const GPT_NEOX: &[Rule] = &[("^embed_out.", "lm_head.")];
const VIT_LAYERS: &[Rule] = &[("encoder.layer.", "layers.")];
const VIT_ATTENTION: &[Rule] = &[
    ("attention.attention.query.", "attention.q_proj."),
    ("attention.attention.key.", "attention.k_proj."),
    ("attention.attention.value.", "attention.v_proj."),
    ("attention.output.dense.", "attention.o_proj."),
];
const VIT_MLP: &[Rule] = &[("intermediate.dense.", "mlp.fc1."), ("output.dense.", "mlp.fc2.")];
const BEIT_BIASES: &[Rule] = &[
    ("encoder.relative_position_bias.", "shared_position_bias."),
    ("attention.attention.relative_position_bias.", "relative_position_bias."),
];
const SWIN_ATTENTION: &[Rule] = &[
    ("attention.self.query.", "attention.q_proj."),
    ("attention.self.key.", "attention.k_proj."),
    ("attention.self.value.", "attention.v_proj."),
    ("attention.output.dense.", "attention.o_proj."),
    ("self.relative_position_bias_table", "relative_position_bias.relative_position_bias_table"),
];

const WITH_TOWERS: &[&str] = &[
    "aya_vision",
    "gemma3",
    "got_ocr2",
    "internvl",
    "llava",
    "llava_next",
    "llava_next_video",
    "llava_onevision",
    "mistral3",
    "mllama",
    "paligemma",
    "qwen2_audio",
    "vipllava",
    "voxtral",
];
const LIKE_VIT: &[&str] =
    &["audio-spectrogram-transformer", "deit", "ijepa", "vit", "vit_msn", "vivit"];

/// Each naming, after the values of `model_type` that have it.
const FAMILIES: [(&[&str], Naming); 7] = [
    (WITH_TOWERS, Naming(&[TOWERS])),
    (&["qwen2_vl", "qwen2_5_vl"], Naming(&[QWEN2_VL])),
    (&["gpt_neox"], Naming(&[GPT_NEOX])),
    (LIKE_VIT, Naming(&[VIT_LAYERS, VIT_ATTENTION, VIT_MLP])),
    (&["beit"], Naming(&[VIT_LAYERS, VIT_ATTENTION, VIT_MLP, BEIT_BIASES])),
    (&["swin"], Naming(&[SWIN_ATTENTION, VIT_MLP])),
    (&["dinov2", "dinov2_with_registers"], Naming(&[VIT_ATTENTION])),
];

/// The rules of one family of models, in the order in which they apply. Most models have none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Naming(&'static [&'static [Rule]]);

impl Naming {
    pub(super) fn of(config: &Value) -> Self {
        let model_type = config["model_type"].as_str().unwrap_or_default();
        let family = FAMILIES.iter().find(|(types, _)| types.contains(&model_type));
        family.map(|(_, naming)| *naming).unwrap_or_default()
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        FAMILIES.into_iter().map(|(_, naming)| naming)
    }

    /// What the loaded model calls a tensor. A name that it has already stays.
    pub fn tensor(self, name: &str) -> String {
        let mut name = name.to_owned();
        for (old, new) in self.0.iter().copied().flatten() {
            let place = match old.strip_prefix('^') {
                Some(start) => name.starts_with(start).then_some(0..start.len()),
                None => name.find(old).map(|at| at..at + old.len()),
            };
            if let Some(place) = place {
                name.replace_range(place, new);
            }
        }
        name
    }

    /// What the loaded model calls a module.
    pub(super) fn module(self, path: &str) -> String {
        let mut path = self.tensor(&format!("{path}."));
        path.pop();
        path
    }
}
