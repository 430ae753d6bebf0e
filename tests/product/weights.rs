//! A CSV of weights, as people and spreadsheets save it.

use std::fs;

use aggplan::{DType, Job, Outputs, Program, Result, Source};
use tempfile::TempDir;

use crate::{
    assert_refused, recipe, result, run,
    support::{floats, safetensors, tensor},
};

fn read(files: [&str; 2], text: impl AsRef<[u8]>) -> Result<Outputs> {
    let folder = TempDir::new().unwrap();
    let paths = files.map(|file| {
        fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
        safetensors(folder.path(), file, &[tensor("w", DType::F32, &[], &[1.0])])
    });
    fs::write(folder.path().join("samples.csv"), text).unwrap();
    let job = Job::new(Program::parse(
        "input X: stack\ninput weights: per_row\noutput weights = weights",
    )?);
    run(&job
        .input("X", Source::files(paths)?)
        .input("weights", Source::file(folder.path().join("samples.csv"))?))
}

fn values(outputs: &Outputs) -> Vec<f64> {
    floats(&outputs.get("weights").unwrap().tensors()[0])
}

#[test]
fn every_way_to_save_it_gives_the_same_weights() {
    for text in [
        "file,samples\nb.safetensors,1200\na.safetensors,2.5\n",
        "a.safetensors,2.5\nb.safetensors,1.2e3",
        "\u{feff}File,Samples\r\n\r\n A.SAFETENSORS , 2.5 \r\n,\r\n\"b\",\"1,200\"\r\n",
        "sep=;\nfile;samples\na.safetensors;2,5\nb.safetensors;1.200\n",
        "Round 7, exported\n\nsamples\tfile\n2.5\t./a.safetensors\n1 200\t.\\b.safetensors\n",
        ",file,samples\n0,a,2.5\n1,b,1200\n",
        "file,site,loss,Weight\na,Oslo,0.1,2.5\nb,Lyon,0.2,1200\n",
        "samples\n2.5\n1200\n",
        ",samples\n0,2.5\n1,1200\n",
        "\"file\" \"n\"\n\"1\" \"b\" 1200\n\"2\" \"a\" 2.5\n",
        "file,n\na,2.5\nb,1200\nTotal,1202.5\n",
    ] {
        let outputs = read(["a", "b"], text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(
            (values(&outputs), &outputs.report().warnings[..]),
            (vec![2.5, 1200.0], &[][..]),
            "{text}"
        );
    }
}

#[test]
fn folders_tell_files_of_one_name_apart() {
    let files = ["one/model", "two/model"];
    assert_eq!(
        values(&read(files, "two/model.safetensors,2\none/model.safetensors,1").unwrap()),
        [1.0, 2.0]
    );
    assert_refused(read(files, "model.safetensors,2"), &["line 1", "with its folder"]);
}

#[test]
fn a_line_for_a_file_that_was_not_given_is_a_warning() {
    let outputs =
        read(["1", "2"], "file,n\n1.safetensors,2\n3.safetensors,9\n2.safetensors,1").unwrap();
    assert_eq!(values(&outputs), [2.0, 1.0]);
    assert!(outputs.report().warnings[0].contains("3.safetensors"));
    let outputs = read(["new/a", "new/b"], "old/a,1\nold/b,2").unwrap();
    assert!(outputs.report().warnings[0].contains("another folder"));
}

#[test]
fn what_is_wrong_or_ambiguous_is_named() {
    for (text, words) in [
        ("a,1\n", ["b.safetensors", "not listed"]),
        ("a,1\nb,2\n\na,3", ["lines 1 and 4", "a.safetensors"]),
        ("file,n\na,1\nb,2o", ["line 3", "\"2o\""]),
        ("file,n\na,1\nb,", ["line 3", "no value"]),
        ("file,weights\na,1,200\nb,2", ["line 2", "3 cells"]),
        ("a;1.200\nb;2", ["line 1", "1.2 or 1200"]),
        ("a,\"1,200\"\nb,2", ["line 1", "1200 or 1.2"]),
        ("file,loss,n\na,1,2\nb,3,4", ["\"loss\", \"n\"", "header `weights`"]),
        ("x,1\ny,2", ["samples.csv", "names no input file"]),
        ("", ["samples.csv", "no rows"]),
    ] {
        assert_refused(read(["a", "b"], text), &words);
    }
    assert_refused(read(["a", "b"], b"\xff\xfea\0"), &["samples.csv", "UTF-8"]);
}

#[test]
fn lines_that_name_no_file_may_hold_anything() {
    let text = "file,n,note\na,2.5,ok\n# c left\nc,pending,\nb,1200\n";
    assert_eq!(values(&read(["a", "b"], text).unwrap()), [2.5, 1200.0]);
}

#[test]
fn a_long_list_is_matched_by_name_too() {
    let others: String = (0..60_000).map(|at| format!("other{at},1\n")).collect();
    let outputs = read(["a", "b"], format!("file,n\nb,7\n{others}a,3\n")).unwrap();
    assert_eq!(values(&outputs), [3.0, 7.0]);
    assert!(outputs.report().warnings[0].contains("\"other0\" and 59999 more"));
}

#[test]
fn a_long_list_without_names_is_taken_in_order() {
    let rows = vec![2.0; 60_000];
    let job =
        crate::expression("sum(X)").input("X", Source::array(&rows, &[rows.len(), 1]).unwrap());
    let program =
        Program::parse("input X: stack\ninput w: per_row\noutput result = sum(X * w)").unwrap();
    let weighted = Job::new(program)
        .input("X", Source::array(&rows, &[rows.len(), 1]).unwrap())
        .input("w", crate::table("w.csv", "0.5\n".repeat(rows.len())));
    assert_eq!(crate::result(&weighted)[0], crate::result(&job)[0] / 2.0);
}

#[test]
fn a_table_that_was_meant_to_be_joined_is_not_taken_in_order() {
    let stack = || crate::table("x.csv", "id,a\np,1\nq,2\nr,10\n");
    let weighed =
        |csv| recipe("mean").input("X", stack()).input("weights", crate::table("w.csv", csv));
    assert_eq!(result(&weighed("id,weight\np,1\nq,1\nr,2\n")), [5.75]);
    assert_refused(
        run(&weighed("id,weight\nr,2\nq,1\np,1\n")),
        &["w.csv", "\"id\"", "another order"],
    );

    let names = crate::parquet::Values::Texts(vec![Some("b".into()), Some("a".into())]);
    let columns = [names, crate::parquet::doubles(&[1.0, 3.0])];
    let list = crate::parquet::written("optional binary file (UTF8); optional double n;", &columns);
    let job = recipe("mean").input("X", Source::rows(&[[1.0], [2.0]]));
    assert_refused(
        run(&job.input("weights", Source::file(list).unwrap())),
        &["only a CSV", "\"file\""],
    );
}

#[test]
fn a_list_may_name_tables_of_one_row() {
    let files =
        [("ann.csv", "a\n1\n"), ("bob.csv", "a\n5\n")].map(|(name, csv)| crate::file(name, csv));
    let job = recipe("mean").input("X", Source::files(files).unwrap());
    let weighed = |csv| job.clone().input("weights", crate::table("w.csv", csv));
    assert_eq!(result(&weighed("file,n\nbob.csv,3\nann.csv,1\n")), [4.0]);
    assert_eq!(result(&weighed("id,n\np,3\nq,1\n")), [2.0]);
}

#[test]
fn keys_from_a_list_are_not_rounded() {
    let keys = crate::table("k.csv", "k\n9007199254740992\n9007199254740993\n");
    let job = recipe("mean").input("X", Source::rows(&[[1.0], [2.0]])).input("by", keys);
    assert_refused(run(&job), &["k.csv", "9007199254740993"]);
}
