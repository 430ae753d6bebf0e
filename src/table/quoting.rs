//! Text from a file, as a message shows it.

const MOST_CHARACTERS: usize = 40;

/// The start of a text in quotes, with what cannot be seen escaped.
pub(crate) fn quoted(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * MOST_CHARACTERS)]);
    let start: String = text.chars().take(MOST_CHARACTERS).collect();
    let rest = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{rest}")
}
