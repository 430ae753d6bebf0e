//! What the name of a tensor says of its part in an adapter.

use itertools::Itertools;

use super::ModuleKind;
use crate::{Result, error::invalid, tensors::Entry};

/// What PEFT puts before the model's own names.
pub(crate) const PEFT_PREFIX: &str = "base_model.model.";

/// The pieces of names that only other methods have, with the name of each method.
const VARIANTS: [(&str, &str); 12] = [
    ("hada_w1_a", "LoHa"),
    ("lokr_w1", "LoKr"),
    ("lokr_w1_a", "LoKr"),
    ("lora_mid", "LoCon with a Tucker core"),
    ("dora_scale", "the DoRA of LyCORIS"),
    ("diff", "LyCORIS with whole differences"),
    ("diff_b", "LyCORIS with whole differences"),
    ("lora_E", "AdaLoRA"),
    ("ia3_l", "IA3"),
    ("oft_blocks", "OFT"),
    ("vera_lambda_b", "VeRA"),
    ("trainable_tokens_delta", "LoRA with trainable tokens"),
];
/// Those that show an adapter without any factor of LoRA beside them.
const TELLING_VARIANTS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Down,
    Up,
    Alpha,
    Magnitudes,
    Bias,
}

#[derive(Clone, Copy)]
pub(super) struct Key<'k> {
    /// All before the piece that tells its role.
    pub module: &'k str,
    pub role: Role,
    pub kind: ModuleKind,
}

impl<'k> Key<'k> {
    /// Nothing, for a tensor that an adapter holds whole.
    pub fn of(name: &'k str) -> Option<Self> {
        let layer = |module: &str| {
            let is_kohya = module.starts_with("lora_") && !module.contains('.');
            if is_kohya { ModuleKind::Kohya } else { ModuleKind::Layer }
        };
        if let Some(module) = name.strip_suffix(".alpha") {
            return Some(Self { module, role: Role::Alpha, kind: layer(module) });
        }
        // The second is how diffusers once named them: `to_q_lora.down.weight`.
        let (module, rest) = name.rsplit_once(".lora").or_else(|| name.rsplit_once("_lora"))?;
        // After its role, a name may have that of the adapter, and then `weight` or `bias`.
        let rest = rest.trim_start_matches("_linear_layer").strip_prefix(['_', '.'])?;
        let (role, kind) = match rest.split('.').next()? {
            "A" | "down" => (Role::Down, layer(module)),
            "B" | "up" if rest.ends_with(".bias") => (Role::Bias, layer(module)),
            "B" | "up" => (Role::Up, layer(module)),
            "embedding_A" => (Role::Down, ModuleKind::Embedding),
            "embedding_B" => (Role::Up, ModuleKind::Embedding),
            "magnitude_vector" => (Role::Magnitudes, layer(module)),
            _ => return None,
        };
        Some(Self { module, role, kind })
    }
}

/// The module that a tensor is a factor of, and which of its axes is the rank. An alpha has none.
pub(crate) fn rank_axis(name: &str) -> Option<(&str, Option<usize>)> {
    let key = Key::of(name)?;
    match key.role {
        Role::Down => Some((key.module, Some(0))),
        Role::Up => Some((key.module, Some(1))),
        Role::Alpha => Some((key.module, None)),
        Role::Magnitudes | Role::Bias => None,
    }
}

/// Whether a tensor is the base's own beside a module that PEFT saved, or that module's once more.
pub(super) fn is_spare(name: &str, entries: &[Entry]) -> bool {
    let plain = name.replace(".modules_to_save.", ".");
    name.contains(".original_module.") || plain != name && entries.iter().any(|it| it.name == plain)
}

/// Whether some tensors are those of an adapter.
pub(crate) fn are_factors(entries: &[Entry]) -> bool {
    let has = |role| entries.iter().any(|it| Key::of(&it.name).is_some_and(|key| key.role == role));
    let is_of_variant = |entry: &Entry| {
        let pieces = VARIANTS[..TELLING_VARIANTS].iter().map(|(piece, _)| piece);
        pieces.into_iter().any(|piece| entry.name.split('.').contains(piece))
    };
    has(Role::Down) && has(Role::Up) || entries.iter().any(is_of_variant)
}

/// Refuses a tensor that another method would give a meaning.
pub(super) fn refuse_variant(name: &str) -> Result<()> {
    let known = VARIANTS.iter().find(|(piece, _)| name.split('.').skip(1).contains(piece));
    let variant = match known {
        Some((_, variant)) => variant,
        None if name.contains(".lora_") && Key::of(name).is_none() => "an unknown variant of LoRA",
        None => return Ok(()),
    };
    Err(invalid!("{name:?} belongs to {variant}, which is not supported").with_tensor(name))
}

/// What the model itself calls a module or a tensor, without the wrappers that PEFT puts around them.
pub(crate) fn in_model(name: &str) -> String {
    let mut pieces = name.strip_prefix(PEFT_PREFIX).unwrap_or(name).split('.').peekable();
    let mut kept = Vec::new();
    while let Some(piece) = pieces.next() {
        match piece {
            "base_layer" => {}
            // The adapter's name may follow.
            "modules_to_save" => drop(pieces.next_if(|it| !["weight", "bias"].contains(it))),
            _ => kept.push(piece),
        }
    }
    kept.join(".")
}
