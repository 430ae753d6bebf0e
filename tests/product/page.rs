//! `explain --format html`.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{clients, shell};

const NAME: &str = r#"<img src=x onerror="alert(1)">&amp;'<script>"#;

/// Runs in the browser, and replaces the page by what it finds there. Text goes as numbers, which the dump does not escape.
const INSPECTION: &str = r#"<script>
const all = selector => [...document.querySelectorAll(selector)];
const box = element => element.getBoundingClientRect();
const holds = (a, b) => a.left <= b.left + 1 && a.top <= b.top + 1 && a.right >= b.right - 1 && a.bottom >= b.bottom - 1;
const found = {
  foreign: all("img, script, link, iframe, a, [src], [href]").length - 1,
  overflowing: all("svg g").filter(g => !holds(box(g.querySelector("rect")), box(g.querySelector("text")))).length,
  outside: all("svg g, svg path").filter(it => !holds(box(all("svg")[0]), box(it))).length,
  passesInLoop: all(".pass rect").filter(it => holds(box(all(".loop rect")[0]), box(it))).length > 0,
  goesBack: all("path.back").length > 0,
  barsAreDrawn: [".estimated", ".measured"].every(kind => all(".bar " + kind).some(it => box(it).width > 50)),
  text: [...all("svg")[0].textContent].map(it => it.codePointAt(0)),
};
document.documentElement.textContent = JSON.stringify(found);
</script>"#;

/// A page for a loop over a table, in which a program, a table and a profile have [`NAME`].
fn page() -> (TempDir, String) {
    let folder = clients(&[]);
    let write = |extension, text: &str| {
        fs::write(folder.path().join(format!("{NAME}.{extension}")), text).unwrap()
    };
    write("agg", include_str!("../../examples/gradient_descent.agg"));
    write("csv", "a,b,y\n1,2,0\n3,1,1\n2,2,1\n");
    write("json", "{}");
    let done = shell(
        folder.path(),
        "aggplan explain ./*.agg ./*.csv -i y=@y --machine ./*.json --analyze --format html",
    );
    assert_eq!(done.status, 0, "{}", done.errors);
    (folder, done.out)
}

#[test]
fn it_has_every_part_and_no_name_becomes_markup() {
    let page = page().1;
    for part in
        ["<svg", "frame loop", "frame pass", "of a budget of", "Runners-up", "Rejected", "&#60;img"]
    {
        assert!(page.contains(part), "{part}");
    }
    assert!(
        ["<img", "<script", "&amp;", "://", "NaN"].iter().all(|part| !page.contains(part)),
        "{page}"
    );
}

#[test]
#[ignore = "needs `chromium` on the PATH"]
fn a_browser_draws_it_and_shows_names_as_text() {
    let (folder, page) = page();
    // Without its policy, the page would run any script that a name had brought in, as it does the inspection.
    let lines = page.lines().filter(|line| !line.contains("Content-Security-Policy"));
    fs::write(
        folder.path().join("page.html"),
        lines.chain([INSPECTION]).collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    let as_root = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let quiet = "--no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-quic";
    let browser = format!(
        "chromium --headless --disable-gpu {quiet} {as_root} --user-data-dir=browser --window-size=1400,900"
    );
    let done = shell(folder.path(), &format!("{browser} --dump-dom page.html"));
    let encoded =
        done.out.split(['<', '>']).find(|text| text.starts_with('{')).expect(&done.errors);
    let mut found: Value = serde_json::from_str(encoded).unwrap();
    let text: Vec<u32> = serde_json::from_value(found["text"].take()).unwrap();
    assert!(text.into_iter().filter_map(char::from_u32).collect::<String>().contains(NAME));
    let expected = json!({
        "foreign": 0, "overflowing": 0, "outside": 0,
        "passesInLoop": true, "goesBack": true, "barsAreDrawn": true, "text": null,
    });
    assert_eq!(found, expected);
}
