//! A result has the config, the files and the tensors of the model that it keeps from.

use serde_json::json;

use crate::model_folders::{Desk, filled};

/// A base with the head of its pretraining, and two classifiers with different numbers of labels.
fn classifiers() -> Desk {
    let desk = Desk::new();
    desk.model(
        "base",
        json!({ "is": "base" }),
        &[("bert.v", 1.0), ("bert.w", 1.0), ("cls.w", 5.0)],
    );
    for (name, labels, value) in [("a", 2, 2.0), ("b", 3, 4.0)] {
        let head = filled("classifier.weight", labels, 10.0 * value);
        let tensors = [filled("bert.v", 2, value), filled("bert.w", 2, value), head];
        desk.tensors(&format!("{name}/model"), &tensors);
        desk.write(&format!("{name}/config.json"), json!({ "architectures": [name] }));
        desk.write(&format!("{name}/{name}.md"), name);
    }
    desk
}

#[test]
fn a_head_that_the_others_lack_or_have_in_another_shape_is_kept() {
    let desk = classifiers();
    let errors = desk.run("mean a b --keep-from b -o out/").errors;
    assert!(
        errors.starts_with("warning: kept from b") && errors.contains("classifier"),
        "{errors}"
    );
    assert_eq!(desk.firsts("out"), json!({ "bert.v": 3, "bert.w": 3, "classifier.weight": 40 }));
    assert_eq!(desk.config("out"), desk.config("b"));
    assert_eq!(desk.files("out"), ["b.md", "config.json", "model.safetensors"]);

    let errors = desk.run("task_arithmetic a -i base=base -p scale=2 --keep-from a -o out/").errors;
    assert!(errors.contains("only a has") && errors.contains("cls.w"), "{errors}");
    assert!(!errors.contains("warning"), "{errors}");
    assert_eq!(desk.firsts("out"), json!({ "bert.v": 3, "bert.w": 3, "classifier.weight": 20 }));
}

#[test]
fn what_is_excluded_comes_from_it_although_it_is_no_row() {
    let desk = classifiers();
    desk.run("mean a b --keep-from base --exclude bert.v -o out/");
    assert_eq!(desk.firsts("out"), json!({ "bert.v": 1, "bert.w": 3, "cls.w": 5 }));
    assert_eq!(desk.config("out"), desk.config("base"));
}

#[test]
fn the_result_has_its_names_and_the_base_still_fills_in() {
    let desk = classifiers();
    desk.model("bare", json!({}), &[("w", 7.0)]);
    desk.run("mean bare a -i base=base --mismatch base --keep-from b -o out/");
    assert_eq!(desk.firsts("out"), json!({ "bert.v": 1, "bert.w": 4, "classifier.weight": 40 }));
}

#[test]
fn a_model_that_is_absent_or_unrelated_is_refused() {
    let desk = classifiers();
    desk.model("other", json!({}), &[("x", 1.0)]);
    desk.refuses("mean a b --keep-from other -o out/", &["other", "nothing would be combined"]);
    desk.refuses("mean a b --keep-from absent -o out/", &["absent"]);
    desk.write("rows.csv", "x\n1\n");
    desk.refuses("mean a --keep-from rows.csv", &["rows.csv", "no model"]);
    desk.refuses("mean rows.csv --keep-from a", &["--keep-from", "checkpoints"]);
}
