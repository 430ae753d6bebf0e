//! Outputs that would replace what the user still needs, and the choice of files by their numbers.

use std::fs;

use aggplan::{DType, Sink, Source};
use tempfile::TempDir;

use crate::{
    assert_refused,
    command::{clients, shell},
    recipe, result, run,
    support::{safetensors, tensor},
};

#[track_caller]
fn assert_needs_force(folder: &TempDir, script: &str) {
    let done = shell(folder.path(), script);
    assert!(done.status == 1 && done.errors.contains("--force"), "{script}: {}", done.errors);
}

#[track_caller]
fn assert_runs(folder: &TempDir, script: &str) {
    let done = shell(folder.path(), script);
    assert_eq!(done.status, 0, "{script}: {}", done.errors);
}

fn first_value(folder: &TempDir, name: &str) -> f64 {
    result(&recipe("mean").input("X", Source::file(folder.path().join(name)).unwrap()))[0]
}

#[test]
fn a_total_is_not_added_to_itself() {
    let folder = clients(&[1.0, 2.0]);
    let sum = "aggplan run sum *.safetensors -o total.safetensors";
    assert_runs(&folder, sum);
    assert_needs_force(&folder, sum);
    assert_needs_force(&folder, "ln -s total.safetensors link.npz; aggplan run sum t* -o link.npz");
    assert_eq!(first_value(&folder, "total.safetensors"), 3.0);
    assert_runs(&folder, &format!("{sum} --force"));
    assert_eq!(first_value(&folder, "total.safetensors"), 6.0);

    let sum = "aggplan run sum *.csv -o total.csv";
    assert_runs(&folder, &format!("printf 'v\\n1\\n' > a.csv; {sum}"));
    assert_needs_force(&folder, sum);
}

#[test]
fn the_first_row_is_not_taken_for_the_output() {
    let folder = clients(&[1.0, 2.0, 9.0]);
    for option in ["-o", "--report", "--save-plan"] {
        assert_needs_force(&folder, &format!("aggplan run mean {option} c*.safetensors"));
    }
    assert_needs_force(&folder, "aggplan run mean c001* -o \"$PWD\"/c000.safetensors");
    assert_eq!(first_value(&folder, "c000.safetensors"), 1.0);
    // A new file, one in another folder and an input that is no row are no such mistake.
    assert_runs(&folder, "aggplan run mean c001* -o c003.safetensors");
    assert_runs(&folder, "mkdir old; cp c000* old; aggplan run mean c001* -o old/c000.safetensors");
    assert_runs(&folder, "aggplan run task_arithmetic c002* -i base=c000.safetensors -o c000*");
    assert_eq!(first_value(&folder, "c000.safetensors"), 9.0);
}

#[test]
fn model_folders_are_spared_as_files_are() {
    let folder = clients(&[1.0, 2.0]);
    assert_runs(&folder, "aggplan run mean c000* -o m0/; aggplan run mean c001* -o m1/");
    assert_needs_force(&folder, "aggplan run mean -o m*");
    assert_needs_force(&folder, "aggplan run mean m0 m1 -o m0/");
    assert_needs_force(&folder, "aggplan run mean m0 m1 -o m0/model.safetensors");
    assert_needs_force(&folder, "aggplan run mean m0/model.safetensors -o m0/");
    assert_eq!(first_value(&folder, "m0"), 1.0);
    assert_runs(&folder, "mkdir m2; aggplan run mean m0 m1 -o m2/");
}

#[test]
fn the_library_spares_rows_too() {
    let folder = clients(&[1.0]);
    let path = folder.path().join("c000.safetensors");
    let job = recipe("sum")
        .input("X", Source::files([&path, &path]).unwrap())
        .output("result", Sink::file(&path));
    assert_refused(run(&job), &["c000.safetensors", "row of the stack"]);
    run(&job.force()).unwrap();
    assert_eq!(first_value(&folder, "c000.safetensors"), 2.0);
}

#[test]
fn runs_that_race_for_a_new_or_an_old_folder_all_finish() {
    let folder = clients(&[1.0, 2.0, 9.0]);
    let out = folder.path().join("out");
    let write = |client: usize| {
        let row = Source::file(folder.path().join(format!("c00{client}.safetensors"))).unwrap();
        run(&recipe("mean").input("X", row).output("result", Sink::folder(&out))).unwrap();
    };
    for round in 0..60 {
        std::thread::scope(|scope| {
            for client in 0..3 {
                scope.spawn(move || write(client));
            }
        });
        assert!([1.0, 2.0, 9.0].contains(&first_value(&folder, "out")));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
        if round % 2 == 0 {
            fs::remove_dir_all(&out).unwrap();
        }
    }
}

#[test]
fn the_number_after_a_counter_decides_which_files_are_last() {
    let in_order = [
        ["val_loss=0.9-epoch=0", "val_loss=0.5-epoch=9", "val_loss=0.1-epoch=10"],
        ["acc90_global_step5", "acc80_global_step60", "acc70_global_step700"],
        ["step=9-epoch=1", "step=1-epoch=2", "step=5-epoch=2"],
        ["9 Iteration 1", "8 Iteration 2", "7 Iteration 3"],
        ["3-checkpoint-1", "2-checkpoint-2", "1-checkpoint-3"],
        ["epoch=0.125", "epoch=0.25", "epoch=0.5"],
        ["1-background9", "2-background8", "3-background7"],
    ];
    for names in in_order {
        let folder = TempDir::new().unwrap();
        for (name, value) in names.iter().zip([1.0, 10.0, 100.0]) {
            safetensors(folder.path(), name, &[tensor("w", DType::F32, &[], &[value])]);
        }
        let done = shell(folder.path(), "aggplan run sum * --last 2");
        assert!(done.out.contains("110.0"), "{names:?}: {}", done.out);
        let [_, second, third] = names;
        let note = format!("note: --last 2 takes {second}.safetensors, {third}.safetensors\n");
        assert_eq!(done.errors, note);
    }
}

#[test]
fn a_file_without_the_counter_of_the_others_has_no_place() {
    let folder = clients(&[1.0, 2.0]);
    let script = "mv c000* 0.9-epoch=1.safetensors; mv c001* 0.3-best.safetensors
        aggplan run mean 0* --last 1";
    let errors = shell(folder.path(), script).errors;
    assert!(
        errors.contains("0.3-best.safetensors: its name has no number after `epoch`"),
        "{errors}"
    );
}
