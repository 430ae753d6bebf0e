//! One page without scripts or links to other files. Every name goes through [`Escaped`].

use std::fmt::{self, Formatter, Write};

use itertools::Itertools;

use super::{Explanation, svg::Svg, title, why::RunnerUp};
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

pub(super) struct Page<'p>(pub &'p Explanation<'p>);

/// Text, for the inside of an element or of a quoted attribute.
pub(super) struct Escaped<'t>(pub &'t str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}

/// A part of the plan, with its estimates and its measurements for all its runs.
struct Row {
    name: String,
    runs: f64,
    estimated: Cost,
    measured: Option<Measured>,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (plan, text) = (self.0.plan, self.0.to_string());
        let passes = Count(plan.passes().count() as u64).of("pass");
        writeln!(f, "{HEAD}\n<h1>A plan of {passes}</h1>")?;
        self.summary(f)?;
        writeln!(f, "<main>\n<section><h2>Graph</h2>\n{}", Svg::of(plan))?;
        writeln!(
            f,
            "<p class=\"note\">A dashed arrow leads to the next iteration.</p></section>\n<section>"
        )?;
        self.parts(f)?;
        self.0.runners_up.iter().try_for_each(|it| runners_up(f, it))?;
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
        let Plan { search, profile, graph, constraints, .. } = self.0.plan;
        let how = match search {
            _ if search.is_pinned => "Pinned".into(),
            _ if search.optimal => {
                format!("Optimal among {}", Count(search.enumerated).of("candidate"))
            }
            _ => "Not proven optimal".into(),
        };
        let under = constraints.iter().map(|it| format!(", under {it}")).join("");
        write!(f, "<p>{how}{under}. Profile: {}.", Escaped(profile))?;
        graph.rewrite.iter().try_for_each(|rewrite| write!(f, " Rewrite: {rewrite}."))?;
        let rounding =
            if self.0.plan.may_change_rounding() { " It may change rounding." } else { "" };
        writeln!(f, "{rounding}</p>")
    }

    fn rows(&self) -> Vec<Row> {
        let plan = self.0.plan;
        let row = |name: String, part, runs: f64, Cost { seconds, peak_bytes, bytes_read }| {
            let measured =
                self.0.measurements.map(|all| all.get(&part).copied().unwrap_or_default());
            let runs = measured.map_or(runs, |it| it.runs as f64);
            let bytes_read = (bytes_read as f64 * runs) as u64;
            Row {
                name,
                runs,
                estimated: Cost { seconds: seconds * runs, peak_bytes, bytes_read },
                measured,
            }
        };
        let mut rows = vec![row("All".into(), Part::Whole, 1.0, plan.cost)];
        if plan.statistics.staging.is_some() {
            rows.push(row("Staging".into(), Part::Staging, 1.0, plan.staging_cost()));
        }
        for node in &plan.nodes {
            for cache in plan.caches.iter().filter(|it| node.fills.contains(&it.caching.node)) {
                let (id, cost) = (
                    cache.caching.node,
                    Cost { seconds: cache.seconds, bytes_read: cache.bytes_read, ..node.cost },
                );
                rows.push(row(
                    format!("Cache of {}", plan.graph.label(id)),
                    Part::Cache(id),
                    1.0,
                    cost,
                ));
            }
            rows.push(row(title(plan, node.id), Part::Node(node.id), node.runs, node.cost));
        }
        rows.extend(plan.cluster_copy.iter().map(|copy| {
            let cost = Cost { seconds: copy.seconds, ..Cost::default() };
            row("Cluster's copy".into(), Part::ClusterCopy, 1.0, cost)
        }));
        rows
    }

    fn parts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (rows, budget) = (self.rows(), self.0.plan.budget);
        let measured = if self.0.measurements.is_some() {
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
        let most = |of: fn(&Row) -> [Option<f64>; 2]| {
            rows.iter().flat_map(of).flatten().fold(0.0, f64::max)
        };
        let seconds: fn(&Row) -> _ =
            |it| [Some(it.estimated.seconds), it.measured.map(|it| it.seconds)];
        let read: fn(&Row) -> _ =
            |it| [Some(it.estimated.bytes_read as f64), it.measured.map(|it| it.bytes_read as f64)];
        let (longest, most_read, bytes) =
            (most(seconds), most(read), |it: f64| Bytes(it as u64).to_string());
        for row in &rows {
            write!(f, "<tr><td>{}<td>{}", Escaped(&row.name), Count(row.runs as u64))?;
            bars(f, seconds(row), longest, |it| Seconds(it).to_string())?;
            bars(f, read(row), most_read, bytes)?;
            let peaks = [Some(row.estimated.peak_bytes), row.measured.and_then(|it| it.peak_bytes)];
            bars(f, peaks.map(|it| it.map(|it| it as f64)), budget as f64, bytes)?;
            writeln!(f)?;
        }
        writeln!(f, "</table>")
    }
}

/// A cell with an estimate and its measurement, each as a share of `whole`.
fn bars(
    f: &mut Formatter<'_>,
    values: [Option<f64>; 2],
    whole: f64,
    spelled: impl Fn(f64) -> String,
) -> fmt::Result {
    write!(f, "<td>")?;
    for (class, value) in ["estimated", "measured"].into_iter().zip(values) {
        let Some(value) = value else { continue };
        let percent = if whole > 0.0 { (100.0 * value / whole).min(100.0) } else { 0.0 };
        write!(
            f,
            r#"<div class="bar"><i class="{class}" style="width:{percent:.1}%"></i><span>{}</span></div>"#,
            spelled(value)
        )?;
    }
    Ok(())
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
