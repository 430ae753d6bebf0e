//! The order of files by the numbers in their names.

use itertools::Itertools;

/// Each run of digits with its length, so that numbers of any size compare.
fn numbers(name: &str) -> Vec<(usize, String)> {
    let runs = name.split(|it: char| !it.is_ascii_digit()).filter(|run| !run.is_empty());
    runs.map(|run| run.trim_start_matches('0'))
        .map(|digits| (digits.len(), digits.into()))
        .collect()
}

/// The first name that lacks a number, beyond what all of them start and end with.
fn unnumbered<'n>(names: &[&'n str]) -> Option<&'n str> {
    let shared = |is_start: bool| {
        let letters = |name: &'n str| {
            (0..name.len())
                .map(move |at| name.as_bytes()[if is_start { at } else { name.len() - 1 - at }])
        };
        let same = names
            .iter()
            .map(|name| {
                letters(name).zip(letters(names[0])).take_while(|(one, other)| one == other).count()
            })
            .min();
        // Digits at the edge of what is shared belong to the numbers that differ.
        letters(names[0])
            .take(same.unwrap_or(0))
            .collect_vec()
            .iter()
            .rposition(|it| !it.is_ascii_digit())
            .map_or(0, |last| last + 1)
    };
    let (start, end) = (shared(true), shared(false));
    names
        .iter()
        .copied()
        .find(|name| !name.bytes().take(name.len() - end).skip(start).any(|it| it.is_ascii_digit()))
}

/// Orders paths by the numbers in them, so that `step-900` comes before `step-1000`. A name that has none is refused.
#[cfg(feature = "command")]
pub(crate) fn sort_by_numbers(paths: &mut [impl AsRef<std::path::Path>]) -> crate::Result<()> {
    let names = paths
        .iter()
        .map(|path| path.as_ref().to_string_lossy().into_owned())
        .unique()
        .collect_vec();
    let odd = (names.len() > 1)
        .then(|| unnumbered(&names.iter().map(String::as_str).collect_vec()))
        .flatten();
    crate::error::require!(
        odd.is_none(),
        "{}: its name has no number to be sorted by",
        odd.unwrap_or_default()
    );
    paths.sort_by_cached_key(|path| numbers(&path.as_ref().to_string_lossy()));
    Ok(())
}

/// The first two neighbors that are out of order, if all the names are numbered.
pub(crate) fn disorder<'n>(names: &[&'n str]) -> Option<(&'n str, &'n str)> {
    names
        .iter()
        .copied()
        .tuple_windows()
        .find(|(one, next)| numbers(one) > numbers(next))
        .filter(|_| unnumbered(names).is_none())
}
