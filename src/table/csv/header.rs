//! Finds the header among the first rows of a CSV, and where the data starts.
//!
//! Text without a number may be passed over as a title. A row that holds a number is data, unless
//! the user or the file itself shows otherwise. Where neither does, the header has a `doubt`.

use std::ops::Range;

use itertools::Itertools;

use super::{
    cells::Delimiter,
    sample::{Cell, Row, SampledRows},
    spelling::Kind,
};
use crate::{
    Diagnostic,
    error::{JobOption, diagnostic},
    table::TableOptions,
};

/// The most rows of a title that holds numbers, and of a header.
const MOST_TITLE_ROWS: usize = 32;
const MOST_LEVELS: usize = 8;

/// Later ones are better evidence of a delimiter.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Form {
    Absent,
    /// It has no cell above the names of the rows, as R's `write.table` writes it.
    Short,
    Full,
}

pub(super) struct Header {
    pub form: Form,
    /// The rows that it takes. They are none if it is absent or a comment. The data follows.
    pub rows: Range<usize>,
    /// How many columns on the left name the rows.
    pub index_columns: usize,
    /// Why the file cannot be read so without a word from the user. It starts with the line.
    pub doubt: Option<Diagnostic>,
    pub warning: Option<Diagnostic>,
}

pub(super) struct Search<'r, 's> {
    rows: &'r [Row<'s>],
    comment: Option<&'r Row<'s>>,
    delimiter: Delimiter,
    options: &'r TableOptions,
    /// The first row that holds a number.
    first_number: usize,
    /// The usual number of cells in a row of data, and how many of them are ever filled.
    pub width: usize,
    reach: usize,
    numeric: Vec<bool>,
}

/// For each column, whether most of its cells are numbers.
fn numeric_columns(rows: &[Row<'_>], width: usize) -> Vec<bool> {
    let mut numbers = vec![0; width];
    let mut texts = vec![0; width];
    for row in rows.iter().filter(|row| row.has_number() && !row.may_be_total()) {
        for (column, cell) in row.cells.iter().take(width).enumerate() {
            numbers[column] += usize::from(cell.kind.is_number());
            texts[column] += usize::from(cell.kind == Kind::Text);
        }
    }
    numbers.iter().zip(texts).map(|(&numbers, texts)| numbers >= texts.max(1)).collect()
}

/// The cells of a row that are text, and stand in a column of numbers.
fn misplaced<'r, 's>(row: &'r Row<'s>, numeric: &[bool]) -> impl Iterator<Item = &'r Cell<'s>> {
    let columns = row.cells.iter().zip(numeric);
    columns
        .filter(|(cell, is_numeric)| **is_numeric && cell.kind == Kind::Text)
        .map(|(cell, _)| cell)
}

/// Whether the numbers from this column on are all written as floats, as `3.0` is.
fn are_floats(rows: &[Row<'_>], first_column: usize) -> bool {
    let cells = rows.iter().flat_map(|row| row.cells.iter().skip(first_column));
    !rows.is_empty() && cells.into_iter().all(|cell| cell.integer().is_none())
}

fn counts_up<'r, 's: 'r>(cells: impl Iterator<Item = &'r Cell<'s>>, from: i64) -> bool {
    cells.zip(from..).all(|(cell, expected)| cell.integer() == Some(expected))
}

impl Header {
    fn new(form: Form, rows: Range<usize>) -> Self {
        let index_columns = usize::from(form == Form::Short);
        Self { form, rows, index_columns, doubt: None, warning: None }
    }
}

impl<'r, 's> Search<'r, 's> {
    pub fn new(
        found: &'r SampledRows<'s>,
        delimiter: Delimiter,
        options: &'r TableOptions,
    ) -> Self {
        let rows = &found.rows[..];
        let first_number = rows.iter().position(Row::has_number).unwrap_or(rows.len());
        let has_numbers = first_number < rows.len();
        let data = rows.iter().filter(|row| row.has_number() || !has_numbers && !row.is_broken());
        let counts = data.clone().map(|row| row.cells.len()).counts();
        let above = rows[..first_number].last().map(|row| row.cells.len());
        let width = counts
            .into_iter()
            .max_by_key(|&(width, count)| (count, Some(width) == above, width))
            .map_or(1, |(width, _)| width);
        let reach = data.filter(|row| row.cells.len() == width).map(Row::reach).max().unwrap_or(1);
        let numeric = numeric_columns(rows, width);
        let comment = found.comment.as_ref();
        Self { rows, comment, delimiter, options, first_number, width, reach, numeric }
    }

    pub fn header(&self) -> Header {
        if self.options.header == Some(false) {
            return self.absent();
        }
        self.of_levels()
            .or_else(|| self.of_row_names())
            .or_else(|| self.of_text())
            .or_else(|| self.of_comment())
            .or_else(|| self.below_numbers())
            .unwrap_or_else(|| self.of_numbers())
    }

    /// A doubt that is settled if the options say whether there is a header.
    fn doubting(&self, header: Header, doubt: Diagnostic) -> Header {
        if self.options.header.is_some() { header } else { Header { doubt: Some(doubt), ..header } }
    }

    /// Only a row that cannot be data is a title.
    fn absent(&self) -> Header {
        let is_title = |row: &&Row<'_>| {
            let is_lone_text = row.filled() == 1 && misplaced(row, &self.numeric).count() == 1;
            !row.is_broken() && (row.cells.len() < self.width || is_lone_text && self.width > 1)
        };
        let start = self.rows[..self.first_number].iter().take_while(is_title).count();
        Header::new(Form::Absent, start..start)
    }

    /// What pandas writes for columns of several levels: a row for each level, and then one that has
    /// only the names of the index.
    fn of_levels(&self) -> Option<Header> {
        let top = self.rows.first()?;
        let unnamed = top.cells.get(1..)?.iter().take_while(|cell| cell.text.is_empty());
        let index_columns = 1 + unnamed.count();
        let is_level = |row: &&Row<'_>| {
            row.cells.len() == self.width
                && index_columns < self.width
                && row.cells[index_columns..].iter().all(|cell| !cell.text.is_empty())
        };
        let count = self.rows.iter().take(MOST_LEVELS).take_while(is_level).count();
        let (levels, [names, data @ ..]) = self.rows.split_at(count) else { return None };
        let ends_header = names.cells.len() == self.width
            && names.reach() <= index_columns
            && !names.has_number();
        if count < 2 || !ends_header || data.is_empty() {
            return None;
        }
        let header = Header { index_columns, ..Header::new(Form::Full, 0..count + 1) };
        let numeric = numeric_columns(data, self.width);
        let repeats_names = !top.cells[index_columns..].iter().map(|cell| &cell.text).all_unique();
        let is_text =
            |row: &Row<'_>| misplaced(row, &numeric).next().is_some() && !row.has_number();
        if repeats_names && !top.has_number() || levels[1..].iter().any(is_text) {
            return Some(header);
        }
        // A row of data above one whose values are all missing looks the same.
        let [_, second] = levels else { return None };
        let labels = &second.cells[index_columns..];
        if !top.cells[0].text.is_empty() || labels.iter().any(|cell| cell.integer().is_none()) {
            return None;
        }
        let has_years = data.iter().flat_map(|row| &row.cells[..]).any(Cell::is_year);
        if labels.iter().all(Cell::is_year) && !has_years || are_floats(data, index_columns) {
            return Some(header);
        }
        Some(self.doubting(Header::new(Form::Full, 0..1), second_header(second)))
    }

    /// A header with a cell fewer than each row, whose first cells all differ.
    fn of_row_names(&self) -> Option<Header> {
        let at = self.rows.iter().position(|row| row.cells.len() >= self.width)?.checked_sub(1)?;
        let (above, [row, data @ ..]) = self.rows.split_at(at) else { return None };
        if row.cells.len() + 1 != self.width || row.filled() < row.cells.len() || row.is_broken() {
            return None;
        }
        let names = data.iter().filter_map(|row| row.cells.first());
        let is_quoted = row.cells.iter().chain(names.clone()).all(|cell| cell.is_quoted);
        // It is a title if a header follows it.
        let is_title = data[0].follows_gap
            || !data[0].has_number() && misplaced(&data[0], &self.numeric).next().is_some();
        if is_title
            || above.iter().any(Row::has_number)
            || !names.clone().map(|cell| &cell.text).all_unique()
        {
            return None;
        }
        let header = Header::new(Form::Short, at..at + 1);
        if is_quoted {
            return Some(header);
        }
        let are_names = if self.width == 2 {
            // One word above two columns is more often a title.
            counts_up(names.clone(), 0) || counts_up(names, 1)
        } else {
            names.clone().all(|cell| cell.kind == Kind::Text || cell.integer().is_some())
        };
        let has_trailing_delimiters = self.reach < self.width;
        if !are_names || has_trailing_delimiters || row.has_number() {
            return None;
        }
        if self.delimiter == Delimiter::COMMA
            && self.options.delimiter.is_none()
            && self.may_split_numbers(data)
        {
            let doubt = diagnostic!(
                line_of(&data[0]),
                ": the rows have more cells than the header; a number with a comma needs quotes, ",
                "and if the first cells name the rows, give ",
                JobOption::Delimiter.set_to(",")
            );
            return Some(Header { doubt: Some(doubt), ..header });
        }
        Some(header)
    }

    /// Whether each row has two cells that could be one number with a comma.
    fn may_split_numbers(&self, data: &[Row<'_>]) -> bool {
        let is_number = |(whole, rest): (&Cell<'_>, &Cell<'_>)| {
            let joined = [&*whole.text, &*rest.text].join(&b',');
            Kind::of(&joined, self.options).is_number()
        };
        data.iter().all(|row| row.cells.iter().tuple_windows().any(is_number))
    }

    /// The row above the first number that names the most columns of numbers.
    fn of_text(&self) -> Option<Header> {
        let above = &self.rows[..self.first_number];
        let is_wide = |&at: &usize| {
            let row = &above[at];
            row.reach() >= self.reach || row.filled() > 1 && row.cells.len() >= self.width
        };
        let named = |&at: &usize| misplaced(&above[at], &self.numeric).count();
        let naming = (0..above.len()).filter(is_wide).filter(|at| named(at) > 0).collect_vec();
        let Some(&last) = naming.last() else {
            // No column holds numbers, or only an index without a name does.
            let at = (0..above.len()).find(|&at| above[at].reach() >= self.reach)?;
            let index = above[at].cells.iter().take_while(|cell| cell.text.is_empty()).count();
            let has_values = self.numeric.iter().skip(index).any(|&is_numeric| is_numeric);
            return (!has_values).then(|| Header::new(Form::Full, at..at + 1));
        };
        let block = above[..=last].iter().rposition(|row| row.follows_gap).unwrap_or(0);
        let is_caption = |at: usize| {
            let first = &above[at].cells[0].text;
            at < last && (first.ends_with(b":") || self.reach == 1 && first.contains(&b' '))
        };
        let best = naming.into_iter().filter(|&at| at >= block && !is_caption(at));
        let best = best.max_set_by_key(named);
        let at = *best.last()?;
        let header = Header::new(Form::Full, at..at + 1);
        if let [.., other, _] = best[..] {
            let doubt = diagnostic!(
                format!("lines {} and {} ", above[other].start.line, above[at].start.line),
                "both look like a header; add ",
                JobOption::Header.set_to("true"),
                " to take the second, or name its cells with ",
                JobOption::Na,
                " if they are missing values"
            );
            return Some(self.doubting(header, doubt));
        }
        // Columns of two levels, under an index that has no name to end the header.
        if let [second, data @ ..] = &self.rows[at + 1..]
            && above[at].cells[0].text.is_empty()
            && second.has_number()
            && second.cells[0].kind == Kind::Text
            && second.numbers().all(Cell::is_year)
            && !data.is_empty()
            && !data.iter().flat_map(|row| row.cells.iter().skip(1)).any(Cell::is_year)
        {
            return Some(self.doubting(header, second_header(second)));
        }
        Some(header)
    }

    /// What NumPy's `savetxt` writes: `# a,b`.
    fn of_comment(&self) -> Option<Header> {
        let fits = self.comment?.cells.len() == self.width && self.first_number == 0;
        // The comment may as well be a remark above a header that holds numbers.
        let below = numeric_columns(self.rows.get(1..)?, self.width);
        let may_lack_header = self.options.header.is_none() || self.numeric.iter().all(|&it| it);
        let is_data = may_lack_header && misplaced(self.rows.first()?, &below).next().is_none();
        (fits && is_data).then(|| Header::new(Form::Full, 0..0))
    }

    /// A header below a title that holds a number, such as `Year,2024`.
    fn below_numbers(&self) -> Option<Header> {
        let at =
            self.rows.iter().take(MOST_TITLE_ROWS).position(|row| row.reach() == self.reach)?;
        let row = &self.rows[at];
        if at <= self.first_number || row.has_number() || misplaced(row, &self.numeric).count() == 0
        {
            return None;
        }
        let title = &self.rows[self.first_number];
        let doubt = diagnostic!(
            line_of(title),
            format!(": {} holds a number, ", title.shown()),
            format!("and stands above the header on line {}; add ", row.start.line),
            JobOption::Header.set_to("true"),
            " to pass over it"
        );
        Some(self.doubting(Header::new(Form::Full, at..at + 1), doubt))
    }

    /// The first row is a header only if it could hardly be data.
    fn of_numbers(&self) -> Header {
        let is_title = |row: &&Row<'_>| row.filled() <= 1 && self.width > 1;
        let at = self.rows[..self.first_number].iter().take_while(is_title).count();
        let [row, data @ ..] = &self.rows[at..] else { return self.absent() };

        let header = Header::new(Form::Full, at..at + 1);
        if let Some(broken) = self.rows[..=at].iter().find(|row| row.is_broken()) {
            let doubt =
                diagnostic!(line_of(broken), ": a quote is never closed, or text follows it");
            return Header { doubt: Some(doubt), ..header };
        }
        if self.options.header == Some(true) || self.differs_from_data(row, data) {
            return header;
        }
        // A data frame whose columns have no names numbers them from 0.
        let index_columns = row.cells.iter().take_while(|cell| cell.text.is_empty()).count();
        let has_index = index_columns > 0
            && data
                .first()
                .and_then(|row| row.cells.first())
                .is_some_and(|first| first.kind == Kind::Text || first.integer() == Some(0));
        if row.cells.len() > 1
            && counts_up(row.cells[index_columns..].iter(), 0)
            && (has_index || are_floats(data, 0))
        {
            let warning = diagnostic!(
                line_of(row),
                " is taken as a header; add ",
                JobOption::Header.set_to("false"),
                " if it is data"
            );
            return Header { warning: Some(warning), ..header };
        }
        let doubt = diagnostic!(
            line_of(row),
            format!(": {} may be a header or data; say which with ", row.shown()),
            JobOption::Header.set_to("true"),
            " or ",
            JobOption::Header.set_to("false")
        );
        Header { doubt: Some(doubt), ..self.absent() }
    }

    /// Whether a row that holds numbers does not fit the rows below it.
    fn differs_from_data(&self, row: &Row<'_>, data: &[Row<'_>]) -> bool {
        let numeric = numeric_columns(data, self.width);
        let names = misplaced(row, &numeric).map(|cell| &cell.text).unique().count();
        let is_name = |cell: &Cell<'_>| cell.is_year() || !cell.text.iter().any(u8::is_ascii_digit);
        let has_bare_numbers = data.iter().flat_map(Row::numbers).any(|cell| !cell.is_quoted);
        let is_quoted = row.cells.iter().all(|cell| cell.is_quoted)
            && row.numbers().all(|cell| !cell.text.contains(&self.delimiter.byte()))
            && row.numbers().all(|cell| !cell.text.contains(&b','));
        names > 1 || names == 1 && row.numbers().all(is_name) || is_quoted && has_bare_numbers
    }
}

/// The start of a doubt or a warning.
fn line_of(row: &Row<'_>) -> Diagnostic {
    Diagnostic::from(format!("line {}", row.start.line)).with_line(row.start.line)
}

fn second_header(row: &Row<'_>) -> Diagnostic {
    diagnostic!(
        line_of(row),
        format!(": {} may be data or a second row of the header; add ", row.shown()),
        JobOption::Header.set_to("true"),
        " if it is data, and otherwise remove it"
    )
}
