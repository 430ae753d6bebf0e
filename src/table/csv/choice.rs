//! The rule for reading a CSV. Each delimiter gives a [`Layout`] of the sample, parsed with its quotes.
//! The one that fits is taken. If two fit and give different numbers, the error names both.
//!
//! If none fits, the one that the header speaks for is taken, and the parser names the faulty line.

use itertools::Itertools;

use super::{cells::Delimiter, header::Form, layout::Layout, sample::Sample};
use crate::{
    Diagnostic, Error, Result,
    error::{JobOption, diagnostic, invalid, require},
    table::{MOST_COLUMNS, TableOptions, quoted},
};

/// Of two that give the same numbers, the earlier is taken.
const DELIMITERS: [u8; 4] = *b"\t;,|";

/// The layout of the file `name`. Its header may still be in doubt.
pub(super) fn choose(name: &str, sample: &Sample, options: &TableOptions) -> Result<Layout> {
    require!(matches!(options.decimal, None | Some('.' | ',')), "the decimal mark must be . or ,");
    let layout = match options.delimiter {
        Some(delimiter) => given(delimiter, sample, options)?,
        None => Choice { name, sample, options }.make()?,
    };
    let layout = layout.ok_or_else(|| {
        invalid!("{name}: there are no rows, or a quote on the first is never closed")
    })?;
    require!(
        layout.width.max(layout.titles.len()) <= MOST_COLUMNS,
        "{name}: a CSV has a limit of 50,000 columns; use an .npy file"
    );
    Ok(layout)
}

fn given(delimiter: char, sample: &Sample, options: &TableOptions) -> Result<Option<Layout>> {
    let is_possible = delimiter.is_ascii()
        && !delimiter.is_ascii_alphanumeric()
        && !"\"\r\n.+-".contains(delimiter);
    require!(is_possible, "{delimiter:?} cannot be the delimiter");
    Ok(match delimiter {
        ' ' => with_spaces(sample, options),
        _ => Layout::new(sample, Delimiter::Byte(delimiter as u8), options),
    })
}

/// Two spaces are one gap, unless the rows need an empty cell between them.
fn with_spaces(sample: &Sample, options: &TableOptions) -> Option<Layout> {
    let joined = Layout::new(sample, Delimiter::Spaces, options)?;
    if joined.fits() {
        return Some(joined);
    }
    Layout::new(sample, Delimiter::Byte(b' '), options).filter(|it| it.fits()).or(Some(joined))
}

/// Keeps the layouts that have a merit, if any has it.
fn prefer(layouts: &mut Vec<Layout>, has_merit: impl Fn(&Layout) -> bool) {
    if layouts.iter().any(&has_merit) {
        layouts.retain(has_merit);
    }
}

struct Choice<'a> {
    name: &'a str,
    sample: &'a Sample,
    options: &'a TableOptions,
}

impl Choice<'_> {
    fn make(&self) -> Result<Option<Layout>> {
        let whole_lines = || Layout::new(self.sample, Delimiter::None, self.options);
        let Some(split) = self.best_delimiter()? else { return Ok(whole_lines()) };
        // Only these also stand within numbers.
        if split.delimiter != Delimiter::COMMA && !split.delimiter.is_space() {
            return Ok(Some(split));
        }
        match whole_lines().filter(|whole| whole.is_sound() && whole.columns[0].texts == 0) {
            Some(whole) => self.one_column_or_several(whole, split).map(Some),
            None => Ok(Some(split)),
        }
    }

    /// The best layout that has several columns.
    fn best_delimiter(&self) -> Result<Option<Layout>> {
        let occurs = |byte: &u8| self.sample.chunk.text.contains(byte);
        let mut layouts = DELIMITERS
            .into_iter()
            .filter(occurs)
            .filter_map(|byte| Layout::new(self.sample, Delimiter::Byte(byte), self.options))
            .filter(|layout| layout.width > 1)
            .collect_vec();
        // The lines within a quoted cell can look like a table of their own.
        if layouts.iter().any(|it| it.is_sound() && !it.has_stray_quotes) {
            layouts.retain(|it| !it.has_stray_quotes);
        }
        if layouts.iter().any(Layout::is_sound) {
            layouts.retain(|it| !it.numbers.is_empty());
        }
        // Spaces stand in most text, so they count only where no header shows another delimiter.
        if occurs(&b' ') && layouts.iter().all(|it| it.header.form != Form::Full) {
            let spaced = with_spaces(self.sample, self.options);
            layouts.extend(spaced.filter(|it| it.width > 1 && it.is_sound()));
        }
        prefer(&mut layouts, |it| it.header.form == Form::Full);
        prefer(&mut layouts, |it| it.fits());
        prefer(&mut layouts, |it| it.header.form == Form::Short);

        let mut layouts = layouts.into_iter();
        let Some(first) = layouts.next() else { return Ok(None) };
        layouts.try_fold(first, |earlier, later| self.better(earlier, later)).map(Some)
    }

    /// A delimiter that cuts through the other's numbers, or leaves some within text, is not the file's.
    fn better(&self, earlier: Layout, later: Layout) -> Result<Layout> {
        if earlier.covers(&later, self.sample) {
            Ok(earlier)
        } else if later.covers(&earlier, self.sample) && !later.delimiter.is_space() {
            Ok(later)
        } else if earlier.delimiter == Delimiter::TAB || !earlier.fits() {
            // Text holds the other delimiters, but hardly a tab on each line.
            Ok(earlier)
        } else {
            Err(Error::invalid(diagnostic!(
                self.name,
                ": two delimiters fit its rows, and give different numbers; say which with ",
                advice(&earlier),
                " or ",
                advice(&later)
            )))
        }
    }

    /// Each line is one number, such as `2,25` or `12 200`, and also splits into cells.
    fn one_column_or_several(&self, whole: Layout, split: Layout) -> Result<Layout> {
        let has_commas = split.delimiter == Delimiter::COMMA;
        let has_header = split.header.form == Form::Full;
        let may_be_thousands = whole.columns[0].commas == 0;
        if has_commas {
            let lacks_header = whole.header.form == Form::Absent || self.options.header.is_some();
            match self.options.decimal {
                Some(',') => return Ok(whole),
                _ if !split.fits() && !has_header => return Ok(whole),
                _ if split.fits() && has_header => return Ok(split),
                _ if split.fits() && lacks_header && self.options.header != Some(true) => {
                    return Ok(split);
                }
                Some(_) if may_be_thousands => return Ok(whole),
                Some(_) => return Ok(split),
                None if !split.fits() && whole.columns[0].points > 0 => return Ok(split),
                None => {}
            }
        }
        let delimiter = split.delimiter.byte();
        let lines =
            whole.numbers.iter().map(|span| self.sample.chunk.text[span.clone()].trim_ascii());
        let example = lines.into_iter().find(|line| line.contains(&delimiter)).unwrap_or_default();
        let point = JobOption::Decimal.set_to(".");
        let comma = JobOption::Decimal.set_to(",");
        let as_one = if !has_commas {
            advice(&whole)
        } else if whole.columns[0].points > 0 {
            point.into()
        } else if may_be_thousands {
            diagnostic!(comma, " or, for thousands, ", point)
        } else {
            comma.into()
        };
        let as_several = match split.misfit_line {
            None => diagnostic!("give ", advice(&split)),
            Some(line) => format!("line {line} needs as many cells as the header").into(),
        };
        let between = if has_commas { "commas" } else { "spaces" };
        Err(Error::invalid(diagnostic!(
            format!("{}: {} may be one number, ", self.name, quoted(example)),
            format!("or several with {between} between them; for one, give "),
            as_one,
            "; for several, ",
            as_several
        )))
    }
}

/// The options that choose a layout.
fn advice(layout: &Layout) -> Diagnostic {
    let delimiter = match layout.delimiter {
        // Any that is not in the file will do.
        Delimiter::None => '\t',
        other => other.byte() as char,
    };
    let advice = JobOption::Delimiter.set_to(delimiter);
    if layout.header.form == Form::Absent && layout.header.doubt.is_some() {
        diagnostic!(advice, " ", JobOption::Header.set_to("false"))
    } else {
        advice.into()
    }
}
