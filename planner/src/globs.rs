//! Patterns for the names of tensors.

use glob::Pattern;
use itertools::Itertools;

/// Patterns with `*`, `?` and `[a-z]`, which match whole names.
#[derive(Debug, Clone, Default)]
pub struct Globs(Vec<Pattern>);

impl Globs {
    /// Takes texts in which commas stand between patterns, or says what is wrong with one.
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, String> {
        let mut patterns = Vec::new();
        for text in texts {
            for pattern in text.as_ref().split(',').map(str::trim).filter(|it| !it.is_empty()) {
                patterns.push(parse(pattern)?);
            }
        }
        Ok(Self(patterns))
    }

    /// Whether it has no pattern, and so matches nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any pattern matches.
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// The first pattern that matches none of these names.
    pub fn idle<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) -> Option<&str> {
        self.0
            .iter()
            .find(|pattern| !names.clone().any(|name| pattern.matches(name)))
            .map(Pattern::as_str)
    }
}

fn parse(text: &str) -> Result<Pattern, String> {
    // The library keeps `**` for folders.
    let plain: String = text.chars().dedup_by(|&one, &next| one == '*' && next == '*').collect();
    Pattern::new(&plain).map_err(|cause| format!("the pattern {text:?} has an {}", cause.msg))
}
