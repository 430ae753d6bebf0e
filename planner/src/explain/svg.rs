//! Draws a [`Diagram`]: a box for each value, and to their left a track from each to those that use it.
//!
//! Libraries that lay out graphs have no nested frames, and a plan's order is given anyway.

use std::fmt::{self, Formatter};

use super::{
    diagram::{Diagram, Frame, Line},
    escaped::Escaped,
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
    diagram: Diagram,
    /// The top of each line, and then the height of all.
    tops: Vec<usize>,
    /// For each used value in turn, its track, counted from the boxes.
    tracks: Vec<usize>,
    /// Where the outermost frames and the boxes start, and where those frames end.
    frames_left: usize,
    boxes_left: usize,
    width: usize,
}

/// A frame with its first and its last line, and the number of frames around it.
struct ClosedFrame<'d> {
    frame: &'d Frame,
    start: usize,
    end: usize,
    depth: usize,
}

/// The lines that one value's track runs along.
#[derive(Clone, Copy)]
struct Stretch {
    top: usize,
    bottom: usize,
}

impl<'p> Svg<'p> {
    pub fn of(plan: &'p Plan) -> Self {
        let diagram = Diagram::of(plan);
        let mut tops = vec![2];
        let mut depth = 0;
        let mut deepest = 0;
        for line in &diagram.lines {
            match line {
                Line::Open(_) => depth += 1,
                Line::Close => depth -= 1,
                Line::Value(_) | Line::More(_) => {}
            }
            deepest = deepest.max(depth);
            tops.push(tops[tops.len() - 1] + height(line));
        }
        let tracks = tracks(&diagram);
        let count = tracks.iter().max().map_or(0, |last| last + 1);
        let frames_left = (count * TRACK).min(MOST_TRACKS_WIDTH) + INDENT;
        let boxes_left = frames_left + deepest * INDENT;
        let width = boxes_left + (MOST_CHARACTERS + 2) * CHARACTER + deepest * INDENT;
        Self { plan, diagram, tops, tracks, frames_left, boxes_left, width }
    }

    fn frames(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut open = Vec::new();
        let mut closed = Vec::new();
        for (at, line) in self.diagram.lines.iter().enumerate() {
            match line {
                Line::Open(frame) => open.push((at, frame)),
                Line::Close => {
                    let (start, frame) = open.pop().expect("a frame opens before it closes");
                    closed.push(ClosedFrame { frame, start, end: at, depth: open.len() });
                }
                Line::Value(_) | Line::More(_) => {}
            }
        }
        // An outer frame closes last, and must be painted first.
        for &ClosedFrame { frame, start, end, depth } in closed.iter().rev() {
            let Frame { class, title, remark } = frame;
            let x = self.frames_left + depth * INDENT;
            let y = self.tops[start];
            let width = self.width - depth * INDENT - x - 1;
            let height = self.tops[end] + 4 - y;
            writeln!(
                f,
                r#"<g class="frame {class}"><rect x="{x}" y="{y}" width="{width}" height="{height}" rx="6"/><text x="{}" y="{}"><tspan>{title}</tspan> {}</text></g>"#,
                x + INDENT,
                y + 18,
                Escaped(&shortened(remark)),
            )?;
        }
        Ok(())
    }

    fn edges(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let count = self.tracks.iter().max().map_or(1, |last| last + 1) as f64;
        let room = (self.frames_left - INDENT) as f64;
        let right = self.boxes_left;
        let mut arrivals = vec![0; self.diagram.lines.len()];
        for ((&from, uses), &track) in self.diagram.uses.iter().zip(&self.tracks) {
            let x = room - (track as f64 + 0.5) * room / count;
            let start = self.tops[from] + 19;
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
        let graph = &self.plan.graph;
        let x = self.boxes_left;
        for (line, &y) in self.diagram.lines.iter().zip(&self.tops) {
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
        let width = self.width;
        let height = self.tops[self.diagram.lines.len()];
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

fn height(line: &Line) -> usize {
    match line {
        Line::Open(_) => 28,
        Line::Close => 12,
        Line::Value(_) | Line::More(_) => BOX_HEIGHT + 6,
    }
}

/// Each value takes the nearest track that is free over all its uses.
fn tracks(diagram: &Diagram) -> Vec<usize> {
    let mut taken: Vec<Vec<Stretch>> = Vec::new();
    let mut tracks = Vec::new();
    for (&from, uses) in &diagram.uses {
        let top = uses.iter().copied().fold(from, usize::min);
        let bottom = uses.iter().copied().fold(from, usize::max);
        // A value is used at the top of a box, and leaves at its bottom.
        let is_apart = |other: &Stretch| {
            other.bottom < top || other.bottom == top && top == from || bottom < other.top
        };
        let free = taken.iter().position(|stretches| stretches.iter().all(is_apart));
        let track = free.unwrap_or(taken.len());
        if free.is_none() {
            taken.push(Vec::new());
        }
        taken[track].push(Stretch { top, bottom });
        tracks.push(track);
    }
    tracks
}

fn shortened(text: &str) -> String {
    match text.chars().count() {
        ..=MOST_CHARACTERS => text.into(),
        _ => text.chars().take(MOST_CHARACTERS - 1).chain(['…']).collect(),
    }
}
