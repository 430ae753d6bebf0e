//! The order of files by the numbers in their names.

use itertools::Itertools;

/// The words whose numbers tell how far training has come, the coarsest first.
const COUNTERS: [&str; 5] = ["round", "epoch", "step", "iter", "checkpoint"];

/// Digits in a form in which numbers of any size compare.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Number<'n> {
    length: usize,
    digits: &'n str,
    /// Those after a point, as in `epoch=1.25`.
    fraction: &'n str,
}

impl<'n> Number<'n> {
    fn whole(digits: &'n str) -> Self {
        let digits = digits.trim_start_matches('0');
        Self { length: digits.len(), digits, fraction: "" }
    }
}

fn leading_digits(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_digit).count()]
}

fn numbers(name: &str) -> impl Iterator<Item = Number<'_>> {
    name.split(|it: char| !it.is_ascii_digit()).filter(|run| !run.is_empty()).map(Number::whole)
}

/// The numbers that follow a word, as in `epoch=3`, `global_step500` or `Iteration 7`.
fn numbers_after<'n>(word: &str, name: &'n str) -> Vec<Number<'n>> {
    let lowered = name.to_ascii_lowercase();
    let mut found = Vec::new();
    for (at, _) in lowered.match_indices(word) {
        let follows_letter = name[..at].ends_with(char::is_alphabetic);
        if follows_letter && !name.as_bytes()[at].is_ascii_uppercase() {
            continue;
        }
        let rest = lowered[at + word.len()..].trim_start_matches("ation").trim_start_matches('s');
        let rest = rest.trim_start_matches(['=', '-', '_', '.', ':', ' ']);
        let rest = &name[name.len() - rest.len()..];
        let digits = leading_digits(rest);
        if !digits.is_empty() {
            let fraction = rest[digits.len()..].strip_prefix('.').map_or("", leading_digits);
            found.push(Number { fraction, ..Number::whole(digits) });
        }
    }
    found
}

/// Whether a name tells how far training has come, as `global_step500` does.
pub(super) fn has_counter(name: &str) -> bool {
    COUNTERS.iter().any(|word| !numbers_after(word, name).is_empty())
}

/// How some names are ordered: by the counters that all of them have, and then by all their numbers.
struct Ordering {
    counters: Vec<&'static str>,
}

impl Ordering {
    /// The error says which name cannot be placed among the others.
    fn of(names: &[&str]) -> Result<Self, String> {
        let lacking = |word: &str| names.iter().find(|name| numbers_after(word, name).is_empty());
        let counters = COUNTERS.into_iter().filter(|word| lacking(word).is_none()).collect_vec();
        if !names.iter().all_equal()
            && let Some(name) = unnumbered(names)
        {
            return Err(format!("{name}: its name has no number to be sorted by"));
        }
        if counters.is_empty() {
            for word in COUNTERS {
                let having = names.iter().find(|name| !numbers_after(word, name).is_empty());
                if let (Some(name), Some(other)) = (lacking(word), having) {
                    return Err(format!(
                        "{name}: its name has no number after `{word}` to be sorted by, as {other} has"
                    ));
                }
            }
        }
        Ok(Self { counters })
    }

    fn key<'n>(&self, name: &'n str) -> Vec<Vec<Number<'n>>> {
        let counted = self.counters.iter().map(|word| numbers_after(word, name));
        counted.chain([numbers(name).collect()]).collect()
    }
}

/// The first name that lacks a number, beyond what all of them start and end with.
fn unnumbered<'n>(names: &[&'n str]) -> Option<&'n str> {
    let start = shared_length(names.iter().map(|name| name.bytes().collect()).collect());
    let end = shared_length(names.iter().map(|name| name.bytes().rev().collect()).collect());
    let has_number =
        |name: &str| name.bytes().take(name.len() - end).skip(start).any(|it| it.is_ascii_digit());
    names.iter().copied().find(|name| !has_number(name))
}

/// How many bytes all these texts start with. Digits at the end of that belong to the numbers that differ.
fn shared_length(texts: Vec<Vec<u8>>) -> usize {
    let first = &texts[0];
    let common =
        |text: &Vec<u8>| text.iter().zip(first).take_while(|(one, other)| one == other).count();
    let same = texts.iter().map(common).min().unwrap_or(0);
    first[..same].iter().rposition(|it| !it.is_ascii_digit()).map_or(0, |last| last + 1)
}

/// Orders paths by the numbers in them, so that `step-900` comes before `step-1000`. A name that has none is refused.
#[cfg(feature = "command")]
pub(crate) fn sort_by_numbers(paths: &mut Vec<std::path::PathBuf>) -> crate::Result<()> {
    let texts = paths.iter().map(|path| path.to_string_lossy()).collect_vec();
    let names = texts.iter().map(|text| &**text).collect_vec();
    let ordering = Ordering::of(&names).map_err(crate::Error::invalid)?;
    let sorted = names.iter().zip(&*paths).sorted_by_cached_key(|(name, _)| ordering.key(name));
    *paths = sorted.map(|(_, path)| path.clone()).collect();
    Ok(())
}

/// The first two neighbors that are out of order, if all the names are numbered.
pub(crate) fn disorder<'n>(names: &[&'n str]) -> Option<(&'n str, &'n str)> {
    let ordering = Ordering::of(names).ok()?;
    names.iter().copied().tuple_windows().find(|(one, next)| ordering.key(one) > ordering.key(next))
}
