//! One page without scripts or links to other files. Every name goes through [`Escaped`].

use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::{
    escaped::Escaped,
    explanation::{Explanation, title, title_of_class, title_of_conversion},
    svg::Svg,
    why::RunnerUp,
};
use crate::{Bytes, Cost, Count, Measured, Part, Plan, words::Seconds};

const HEAD: &str = concat!(
    r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>aggplan explain</title>
<style>
"#,
    include_str!("page.css"),
    "</style>"
);

pub(super) struct Page<'p> {
    pub explanation: &'p Explanation<'p>,
}

/// A part of the plan, with its estimates and its measurements for all its runs.
struct PartCosts {
    name: String,
    runs: f64,
    seconds: Bars,
    bytes_read: Bars,
    peak_bytes: Bars,
}

/// An estimate and its measurement, in one cell of a table.
#[derive(Clone, Copy)]
struct Bars {
    estimated: f64,
    measured: Option<f64>,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plan = self.explanation.plan;
        let text = self.explanation.to_string();
        let passes = Count(plan.passes().count() as u64).of("pass");
        writeln!(f, "{HEAD}\n<h1>A plan of {passes}</h1>")?;
        self.summary(f)?;
        writeln!(f, "<main>\n<section><h2>Graph</h2>\n{}", Svg::of(plan))?;
        writeln!(
            f,
            "<p class=\"note\">A dashed arrow leads to the next iteration.</p></section>\n<section>"
        )?;
        self.parts(f)?;
        if let Some(all) = &self.explanation.runners_up {
            runners_up(f, all)?;
        }
        rejections(f, plan)?;
        writeln!(f, "</section>\n</main>")?;
        writeln!(
            f,
            "<details><summary>As text</summary><pre>{}</pre></details>\n</html>",
            Escaped(&text)
        )
    }
}

impl Page<'_> {
    fn summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plan = self.explanation.plan;
        let Plan { search, profile, graph, constraints, .. } = plan;
        let how = if search.is_pinned {
            "Pinned".into()
        } else if search.optimal {
            format!("Optimal among {}", Count(search.enumerated).of("candidate"))
        } else {
            "Not proven optimal".into()
        };
        let under = constraints.iter().map(|it| format!(", under {it}")).join("");
        write!(f, "<p>{how}{under}. Profile: {}.", Escaped(profile))?;
        if let Some(rewrite) = graph.rewrite {
            write!(f, " Rewrite: {rewrite}.")?;
        }
        if plan.may_change_rounding() {
            write!(f, " It may change rounding.")?;
        }
        writeln!(f, "</p>")
    }

    /// `cost` is that of one run. It counts as often as the part ran, or else as it is expected to.
    fn costs_of(&self, name: String, part: Part, expected_runs: f64, cost: Cost) -> PartCosts {
        let measured: Option<Measured> =
            self.explanation.measurements.map(|all| all.get(&part).copied().unwrap_or_default());
        let runs = measured.map_or(expected_runs, |it| it.runs as f64);
        PartCosts {
            name,
            runs,
            seconds: Bars {
                estimated: cost.seconds * runs,
                measured: measured.map(|it| it.seconds),
            },
            bytes_read: Bars {
                estimated: (cost.bytes_read as f64 * runs) as u64 as f64,
                measured: measured.map(|it| it.bytes_read as f64),
            },
            peak_bytes: Bars {
                estimated: cost.peak_bytes as f64,
                measured: measured.and_then(|it| it.peak_bytes).map(|bytes| bytes as f64),
            },
        }
    }

    fn costs_of_parts(&self) -> Vec<PartCosts> {
        let plan = self.explanation.plan;
        let mut parts = vec![self.costs_of("All".into(), Part::Whole, 1.0, plan.cost)];
        if plan.statistics.staging.is_some() {
            let name = if plan.statistics.is_surveyed() { "Survey" } else { "Staging" };
            parts.push(self.costs_of(name.into(), Part::Staging, 1.0, plan.staging_cost()));
        }
        if plan.statistics.finishing.is_some() {
            let cost = plan.finishing_cost();
            parts.push(self.costs_of("Finishing".into(), Part::Finishing, 1.0, cost));
        }
        for (position, conversion) in plan.conversions.iter().enumerate() {
            let name = title_of_conversion(plan, position);
            parts.push(self.costs_of(name, Part::Conversion(position), 1.0, conversion.cost));
        }
        for class in plan.tensor_classes() {
            parts.push(self.costs_of(
                title_of_class(class),
                Part::Class(class.id),
                1.0,
                class.cost,
            ));
        }
        for node in &plan.nodes {
            parts.push(self.costs_of(
                title(plan, node.id),
                Part::Node(node.id),
                node.runs,
                node.cost,
            ));
        }
        parts
    }

    fn parts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let parts = self.costs_of_parts();
        let budget = self.explanation.plan.budget;
        let measured = if self.explanation.measurements.is_some() {
            r#" <i class="measured"></i> measured"#
        } else {
            ""
        };
        writeln!(
            f,
            r#"<h2>Time and memory <small><i class="estimated"></i> estimated{measured}</small></h2>"#
        )?;
        writeln!(
            f,
            "<table><tr><th>Part<th>Runs<th>Time of all runs<th>Read<th>Memory, of a budget of {}",
            Bytes(budget)
        )?;
        let longest = parts.iter().map(|part| part.seconds.greatest()).fold(0.0, f64::max);
        let most_read = parts.iter().map(|part| part.bytes_read.greatest()).fold(0.0, f64::max);
        let seconds = |value: f64| Seconds(value).to_string();
        let bytes = |value: f64| Bytes(value as u64).to_string();
        for part in &parts {
            write!(f, "<tr><td>{}<td>{}", Escaped(&part.name), Count(part.runs as u64))?;
            part.seconds.write(f, longest, seconds)?;
            part.bytes_read.write(f, most_read, bytes)?;
            part.peak_bytes.write(f, budget as f64, bytes)?;
            writeln!(f)?;
        }
        writeln!(f, "</table>")
    }
}

impl Bars {
    fn greatest(self) -> f64 {
        self.estimated.max(self.measured.unwrap_or(0.0))
    }

    /// Writes the cell, with each bar as a share of `whole`.
    fn write(self, f: &mut Formatter<'_>, whole: f64, spelled: fn(f64) -> String) -> fmt::Result {
        write!(f, "<td>")?;
        let mut bar = |class: &str, value: f64| {
            let percent = if whole > 0.0 { (100.0 * value / whole).min(100.0) } else { 0.0 };
            write!(
                f,
                r#"<div class="bar"><i class="{class}" style="width:{percent:.1}%"></i><span>{}</span></div>"#,
                spelled(value)
            )
        };
        bar("estimated", self.estimated)?;
        if let Some(measured) = self.measured {
            bar("measured", measured)?;
        }
        Ok(())
    }
}

fn runners_up(f: &mut Formatter<'_>, runners_up: &[RunnerUp]) -> fmt::Result {
    writeln!(f, "<h2>Runners-up <small>each the best plan under one more constraint</small></h2>")?;
    writeln!(f, "<table><tr><th>Constraint<th>Time<th>Memory<th>Passes")?;
    for runner_up @ RunnerUp { constraint, plan, slowdown } in runners_up {
        write!(f, "<tr><td><code>{constraint}</code>")?;
        match plan {
            None => writeln!(f, r#"<td colspan="3">no valid plan"#)?,
            Some(Plan { cost, .. }) => writeln!(
                f,
                r#"<td>{} ({:+.0}%)<td>{}<td class="prose">{}"#,
                Seconds(cost.seconds),
                100.0 * (slowdown - 1.0),
                Bytes(cost.peak_bytes),
                runner_up.passes().format("<br>")
            )?,
        }
    }
    writeln!(f, "</table>")
}

fn rejections(f: &mut Formatter<'_>, plan: &Plan) -> fmt::Result {
    writeln!(f, "<h2>Rejected by the validity checks</h2>")?;
    if plan.search.rejections.is_empty() {
        return writeln!(f, "<p>Nothing.</p>");
    }
    writeln!(f, "<table><tr><th>Check<th>Rejected<th>Why")?;
    for it in &plan.search.rejections {
        writeln!(
            f,
            r#"<tr><td>{}<td>{}<td class="prose">{}<div class="note">such as {}</div>"#,
            Escaped(&it.check),
            it.candidates(),
            Escaped(&it.reason),
            Escaped(&it.most_promising())
        )?;
    }
    writeln!(f, "</table>")
}
