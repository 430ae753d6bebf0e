//! Draws a [`Flow`]: a box for each value, and to their left a track from each to those that use it.
//!
//! Libraries that lay out graphs have no nested frames, and a plan's order is given anyway.

use std::fmt::{self, Formatter};

use super::{
    flow::{Flow, Line},
    html::Escaped,
};
use crate::{Op, Plan};

/// All lengths are in pixels. A character of the boxes' font is at most this wide.
const CHARACTER: usize = 8;
const MOST_CHARACTERS: usize = 72;
const BOX_HEIGHT: usize = 22;
const INDENT: usize = 10;
const TRACK: usize = 10;
/// More tracks than fit this are drawn closer together.
const MOST_TRACKS_WIDTH: usize = 240;

pub(super) struct Svg<'p> {
    plan: &'p Plan,
    flow: Flow,
    /// The top of each line, and then the height of all.
    tops: Vec<usize>,
    /// For each used value in turn, its track, counted from the boxes.
    tracks: Vec<usize>,
    /// Where the outermost frames and the boxes start, and where those frames end.
    frames_left: usize,
    boxes_left: usize,
    width: usize,
}

impl<'p> Svg<'p> {
    pub fn of(plan: &'p Plan) -> Self {
        let (flow, mut tops, mut depth, mut deepest) = (Flow::of(plan), vec![2], 0, 0);
        for line in &flow.lines {
            let height;
            (height, depth) = match line {
                Line::Open(..) => (28, depth + 1),
                Line::Close => (12, depth - 1),
                Line::Value(_) | Line::More(_) => (BOX_HEIGHT + 6, depth),
            };
            deepest = deepest.max(depth);
            tops.push(tops[tops.len() - 1] + height);
        }
        let tracks = tracks(&flow);
        let count = tracks.iter().max().map_or(0, |last| last + 1);
        let frames_left = (count * TRACK).min(MOST_TRACKS_WIDTH) + INDENT;
        let boxes_left = frames_left + deepest * INDENT;
        let width = boxes_left + (MOST_CHARACTERS + 2) * CHARACTER + deepest * INDENT;
        Self { plan, flow, tops, tracks, frames_left, boxes_left, width }
    }

    fn frames(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (mut open, mut frames) = (Vec::new(), Vec::new());
        for (at, line) in self.flow.lines.iter().enumerate() {
            match line {
                Line::Open(kind, title, remark) => open.push((at, kind, title, remark)),
                Line::Close => frames.extend(open.pop().map(|start| (start, at, open.len()))),
                _ => {}
            }
        }
        // An outer frame closes last, and must be painted first.
        for &((start, kind, title, remark), end, depth) in frames.iter().rev() {
            let (x, y) = (self.frames_left + depth * INDENT, self.tops[start]);
            let (width, height) = (self.width - depth * INDENT - x - 1, self.tops[end] + 4 - y);
            writeln!(
                f,
                r#"<g class="frame {kind}"><rect x="{x}" y="{y}" width="{width}" height="{height}" rx="6"/><text x="{}" y="{}"><tspan>{title}</tspan> {}</text></g>"#,
                x + INDENT,
                y + 18,
                Escaped(&shortened(remark)),
            )?;
        }
        Ok(())
    }

    fn edges(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let count = self.tracks.iter().max().map_or(1, |last| last + 1) as f64;
        let (room, right) = ((self.frames_left - INDENT) as f64, self.boxes_left);
        let mut arrivals = vec![0; self.flow.lines.len()];
        for ((&from, uses), &track) in self.flow.uses.iter().zip(&self.tracks) {
            let (x, start) = (room - (track as f64 + 0.5) * room / count, self.tops[from] + 19);
            for &to in uses {
                let class = if to > from { "" } else { " back" };
                let end = self.tops[to] + 3 + 5 * (arrivals[to] % 3);
                arrivals[to] += 1;
                writeln!(
                    f,
                    r#"<path class="edge hue{}{class}" d="M{right} {start}H{x:.1}V{end}H{right}l-4 -2.5m4 2.5l-4 2.5"/>"#,
                    track % 5
                )?;
            }
        }
        Ok(())
    }

    fn boxes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (graph, x) = (&self.plan.graph, self.boxes_left);
        for (line, &y) in self.flow.lines.iter().zip(&self.tops) {
            let (class, text) = match *line {
                Line::More(count) => ("more", format!("and {count} more")),
                Line::Value(id) => match (&graph[id].op, self.plan.statistics.inputs.get(&id)) {
                    (_, Some(input)) => {
                        ("input", format!("{}: {}", graph.label(id), input.summary))
                    }
                    (Op::Output(_), _) => ("output", format!("output {}", graph.definition(id))),
                    (op, _) if op.is_aggregate() => ("aggregate", graph.definition(id)),
                    _ => ("plain", graph.definition(id)),
                },
                Line::Open(..) | Line::Close => continue,
            };
            let shown = shortened(&text);
            let length = shown.chars().count() * CHARACTER;
            writeln!(
                f,
                r#"<g class="value {class}"><title>{}</title><rect x="{x}" y="{y}" width="{}" height="{BOX_HEIGHT}" rx="4"/><text x="{}" y="{}" textLength="{length}" lengthAdjust="spacingAndGlyphs">{}</text></g>"#,
                Escaped(&text),
                length + 2 * CHARACTER,
                x + CHARACTER,
                y + 15,
                Escaped(&shown),
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (width, height) = (self.width, self.tops[self.flow.lines.len()]);
        writeln!(
            f,
            r#"<svg role="img" aria-label="The graph of the plan" width="{width}" viewBox="0 0 {width} {height}">"#
        )?;
        self.frames(f)?;
        self.edges(f)?;
        self.boxes(f)?;
        writeln!(f, "</svg>")
    }
}

/// Each value takes the nearest track that is free over all its uses.
fn tracks(flow: &Flow) -> Vec<usize> {
    let mut taken: Vec<Vec<(usize, usize)>> = Vec::new();
    let tracks = flow.uses.iter().map(|(&from, uses)| {
        let span =
            uses.iter().fold((from, from), |(top, bottom), &to| (top.min(to), bottom.max(to)));
        // A value is used at the top of a box, and leaves at its bottom.
        let is_apart = |other: &(usize, usize)| {
            other.1 < span.0 || other.1 == span.0 && span.0 == from || span.1 < other.0
        };
        let track =
            taken.iter().position(|spans| spans.iter().all(is_apart)).unwrap_or(taken.len());
        taken.resize(taken.len().max(track + 1), Vec::new());
        taken[track].push(span);
        track
    });
    tracks.collect()
}

fn shortened(text: &str) -> String {
    match text.chars().count() {
        ..=MOST_CHARACTERS => text.into(),
        _ => text.chars().take(MOST_CHARACTERS - 1).chain(['…']).collect(),
    }
}
