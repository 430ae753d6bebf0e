//! The rule for reading a CSV, on files as spreadsheets, pandas, R, Polars and NumPy write them.

use aggplan::{InputFormat, Job, Missing, Runtime, Sink, Source, TableOptions};
use itertools::Itertools;

use crate::{
    assert_refused, command::shell, expression, file, program, recipe, result, run, table,
};

type Edit = fn(&mut TableOptions);

fn with(source: Source<'static>, edit: Edit) -> Source<'static> {
    let mut options = TableOptions::default();
    edit(&mut options);
    source.table_options(options).unwrap()
}

fn sum(text: &str, edit: Edit) -> Job<'static> {
    recipe("sum").input("X", with(table("in.csv", text), edit))
}

fn stream(text: &str) -> Source<'static> {
    Source::reader("the stream", std::io::Cursor::new(text.to_owned()), InputFormat::Csv)
}

/// The names of the columns that are used, and their sums.
fn named_sums(job: &Job<'_>) -> (String, Vec<f64>) {
    let outputs = run(job).unwrap_or_else(|error| panic!("{error}"));
    let names = outputs.get("result").unwrap().columns().join("|");
    (names, outputs.values::<f64>("result").unwrap().into())
}

#[test]
fn a_file_is_read_as_its_writer_meant_it() {
    let code = "v,t\n".to_owned() + &"2,\"f() {\n  x = 1;\n  y = 2;\n}\"\n".repeat(3);
    let markdown = "v,t\n6,\"see\n| a | b |\n| 1 | 2 |\n| 3 | 4 |\nthe end\"\n";
    for (text, names, sums) in [
        // pandas
        (",a,b\nyear,2020,2020\nk,,\nx,1,5\ny,3,7\n", "a[2020]|b[2020]", &[4.0, 12.0][..]),
        (",a,a\nj,p,q\nyear,,\n2020,1,5\n2021,3,7\n", "a[p]|a[q]", &[4.0, 12.0]),
        (",,a,a\nm,,1,2\nk,j,,\nx,p,1.5,\nx,q,,2.5\n", "a[1]|a[2]", &[1.5, 2.5]),
        (",a,b\nx,1.0,5.0\ny,,\nz,3.0,7.0\n", "a|b", &[4.0, 12.0]),
        (",,v\nx,a,10.0\nx,b,30.0\n", "v", &[40.0]),
        (",,0\n0,a,1.5\n0,b,2.5\n", "0", &[4.0]),
        ("0,1\n0.5,1.0\n2.0,3.0\n", "0|1", &[2.5, 4.0]),
        ("v\nNA\n1\n2\n", "v", &[3.0]),
        ("id,2020,2021\n1,2,3\n", "id|2020|2021", &[1.0, 2.0, 3.0]),
        // R
        ("\"a\"\t\"b\"\n\"one\"\t10\t1\n\"two\"\t20\t2\n", "a|b", &[30.0, 3.0]),
        ("\"a\"\t\"b\"\n\"1\"\t10\t\n\"2\"\t20\t\n", "a|b", &[30.0, 0.0]),
        ("\"k\" \"a\"\n\"1\" \"x y\" 1,5\n\"2\" \"z\" 2\n", "a", &[3.5]),
        ("a b\n1 1.5 10\n2 2.5 20\n", "a|b", &[4.0, 30.0]),
        ("\"a\"\n\"1\",5\n\"2\",25\n", "a", &[30.0]),
        ("\"a\"\n1,5\n2\n4,25\n", "a", &[7.75]),
        ("\"k\",\"1\",\"2\"\n\"x\",3,4\n", "1|2", &[3.0, 4.0]),
        // NumPy
        ("# run 7, seed 3\n# a,b\n1.5e+00,1e+01\n2.5e+00,2e+01\n# done\n", "a|b", &[4.0, 30.0]),
        ("# a b\n   1.500  10.000 \n   2.500  20.000 \n", "a|b", &[4.0, 30.0]),
        // Other delimiters within text
        (&code, "v", &[6.0]),
        (markdown, "v", &[6.0]),
        ("name, first\tv\nDoe, J\t1\nRoe, 7\t2\n", "v", &[3.0]),
        ("k;price, EUR\nx;1,5\ny;2,25\n", "price, EUR", &[3.75]),
        ("site name,v\nPlant 1,5\nPlant 2,7\n", "v", &[12.0]),
        ("a,\tb\n1,\t2\n", "a|b", &[1.0, 2.0]),
        // What only looks like a number
        ("id,host,v\n1_100,192.168.100.200,1\n2_200,10.100.100.100,2\n", "v", &[3.0]),
    ] {
        assert_eq!(named_sums(&sum(text, |_| ())), (names.into(), sums.into()), "{text:?}");
    }
}

#[test]
fn where_two_readings_fit_the_advised_option_gives_the_right_one() {
    let no_header: Edit = |it| it.header = Some(false);
    let header: Edit = |it| it.header = Some(true);
    let decimal: Edit = |it| it.decimal = Some(',');
    let commas: Edit = |it| it.delimiter = Some(',');
    let spaces: Edit = |it| (it.delimiter, it.header) = (Some(' '), Some(false));
    let one_column: Edit = |it| (it.delimiter, it.header) = (Some('\t'), Some(false));
    for (text, advice, edit, sums) in [
        ("price\n0,5\n2,25\n", "--decimal ,", decimal, &[2.75][..]),
        ("a\n1,5\n2,25\n", "--delimiter ,", commas, &[30.0]),
        ("a,b\nx,1,5\ny,2,25\n", "--delimiter ,", commas, &[3.0, 30.0]),
        ("12 200 130\n10 100 170\n", "--delimiter ' ' --no-header", spaces, &[22.0, 300.0, 300.0]),
        ("12 200\n10 100\n", "--delimiter tab --no-header", one_column, &[22_300.0]),
        ("1,,\n2,3,4\n", "--no-header", no_header, &[3.0, 3.0, 4.0]),
        (",1,2\n3,4,5\n", "--no-header", no_header, &[3.0, 5.0, 7.0]),
        ("x,1,2\n,3,4\n", "--no-header", no_header, &[4.0, 6.0]),
        ("0,1,2\n3,4,5\n", "--no-header", no_header, &[3.0, 5.0, 7.0]),
        ("k,2020,2021\nx,1,2\n", "--header", header, &[1.0, 2.0]),
        ("Year,2024\n\na,b,c\n1,2,3\n", "--header", header, &[1.0, 2.0, 3.0]),
        (",a,b\nyear,2020,2020\nx,1,5\n", "--header", header, &[2021.0, 2025.0]),
        (",a,b\nx,1,2\ny,,\nz,3,4\n", "--header", header, &[4.0, 6.0]),
        (",a,b\nj,p,q\nx,1,5\n", "--header", header, &[1.0, 5.0]),
    ] {
        assert!(run(&sum(text, |_| ())).is_err_and(|it| it.diagnostic().option().is_some()));
        let path = file("in.csv", text);
        let told = shell(path.parent().unwrap(), "aggplan run sum in.csv").errors;
        assert!(told.contains(advice), "{text:?}: {told}");
        assert_eq!(result(&sum(text, edit)), sums, "{text:?}");
    }
    assert_refused(run(&sum("loglik\n-inf\n0.5\n", |_| ())), &["line 2", "infinity"]);
    assert_refused(run(&sum("a,b\n1,2\n3\n", |_| ())), &["line 3"]);
    let rows = expression("sum(X * 0 + row_norm(X))").missing(Missing::Drop);
    let outputs = run(&rows.input("X", with(table("in.csv", "x,\ny,1\n"), no_header))).unwrap();
    assert_eq!(outputs.report().dropped_count, 1);
}

#[test]
fn a_column_has_one_decimal_mark() {
    let price: Edit = |it| it.columns = vec!["price".into()];
    assert_eq!(result(&sum("tags,price\n\"1,2\",1.250\n", price)), [1.25]);
    assert_eq!(result(&sum("tags,price\n\"1,5\",1.250\n", |_| ())), [1.5, 1.25]);
    assert_eq!(result(&sum("tags\tprice\n1,2\t1.250\n", price)), [1.25]);
    assert_eq!(result(&sum("v;price\n1,5;1.250\n", |_| ())), [1.5, 1250.0]);

    let whole = "1\t1\n".repeat(80_000);
    for text in
        [format!("a\tb\n1.234\t1\n{whole}2,5\t1\n"), format!("a\tb\n{whole}2,5\t1\n1.234\t1\n")]
    {
        assert_refused(run(&sum(&text, |_| ())), &["\"a\"", "decimal = Some(',')"]);
        assert_eq!(result(&sum(&text, |it| it.decimal = Some(',')))[0], 81_236.5);
    }
    assert_eq!(result(&sum(&format!("a\tb\n{whole}2,5\t1\n"), |_| ()))[0], 80_002.5);
    let far = format!("a\tb\n1.234\t1\n{whole}2,5\t1\n").replace('\t', ";");
    assert_eq!(result(&sum(&far, |_| ()))[0], 81_236.5);

    let files = |one: &str| {
        let paths = [file("a.csv", one), file("b.csv", "k;v\ny;2,5\n")];
        recipe("sum").input("X", Source::files(paths).unwrap())
    };
    assert_eq!(result(&files("k;v\nx;1.234\n")), [1236.5]);
    assert_refused(run(&files("k,v\nx,1.234\n")), &["b.csv line 2", "decimal = Some(',')"]);
}

#[test]
fn a_row_of_totals_is_left_out_only_if_it_is_the_sum() {
    for (rows, expected, notice) in [
        ("n,1\ns,2\nTotal,3\n", 3.0, "line 4: the row \"Total\" is the sum"),
        ("Grand total:,3\nn,1\ns,2\n", 3.0, "line 2"),
        ("All,3\nn,1\ns,2\nAll,3\n", 3.0, "line 5"),
        ("n,1\ns,2\n,\nSUM,3\n\nSource: us,\n\"Two\nlines\"\n,\n", 3.0, "line 7 is left out"),
        ("n,1.25\ns,2.5\nTotal,3.8\n", 3.75, "is the sum"),
        ("n,600\ns,600\nTotal,\"1,200\"\n", 1200.0, "is the sum"),
        ("2020,1\n2021,2\nTotal,3\n", 3.0, "is the sum"),
        ("n,1.25\ns,2.50\nTotal,3.76\n", 7.51, "is not the sum"),
        ("n,1\ns,2\nTotal,4\nSource: us\n", 7.0, "is not the sum"),
        ("All,4\nn,1\ns,2\n", 7.0, "is not the sum"),
    ] {
        let outputs = run(&sum(&format!("k,v\n{rows}"), |_| ())).unwrap();
        assert_eq!(outputs.values::<f64>("result").unwrap().last(), Some(&expected), "{rows:?}");
        let notices = outputs.report().notices.join("\n");
        assert!(notices.contains(notice), "{rows:?}: {notices}");
    }
    let outputs = run(&sum("k,a,b\nn,1,5\ns,2,7\nTotal,3,6\n", |_| ())).unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [6.0, 18.0]);
    assert!(outputs.report().warnings[0].contains("only some columns"));
}

#[test]
fn totals_are_found_in_long_files_in_streams_and_in_each_of_several() {
    let body = "site,1\n".repeat(200_000);
    let padding = ",\n".repeat(20_000);
    let small = Runtime::builder().memory(10 << 20).threads(2).build().unwrap();
    for (text, first, rows) in [
        (format!("k,v\n{body}Total,200000\nSource: us\n{padding}"), 1.0, 200_000),
        (format!("k,v\nTotal,200000\n{body}"), 1.0, 200_000),
        (format!("k,v\nTotal,7\n{body}"), 7.0, 200_001),
    ] {
        for source in [table("in.csv", &text), stream(&text)] {
            let job = expression("X").input("X", source);
            let outputs = small.optimize(&job).unwrap().run().unwrap();
            let values = outputs.values::<f64>("result").unwrap();
            assert_eq!((values[0], values.len()), (first, rows));
        }
    }
    for last in ["k,v\nTotal,9\na,4\nb,5\n", "k,v\na,4\nb,5\nTotal,12\n"] {
        let paths = [file("a.csv", "k,v\nn,1\ns,2\nTotal,3\n"), file("b.csv", last)];
        assert_eq!(result(&recipe("sum").input("X", Source::files(paths).unwrap())), [12.0]);
    }
}

#[test]
fn an_empty_row_is_missing_values_where_rows_are_counted() {
    let text = "a,b\n3,4\n,\n\n6,8\n,\n,\n";
    assert_refused(run(&expression("row_norm(X)").input("X", table("in.csv", text))), &["line 3"]);
    assert_eq!(result(&expression("sum(row_norm(X))").input("X", table("in.csv", text))), [15.0]);
    let weighted = recipe("mean").input("weights", Source::numbers(&[1.0, 5.0, 2.0]));
    assert_eq!(result(&weighted.clone().input("X", table("in.csv", text)))[0], 5.0);
    for null in ["", "\"\""] {
        let one_column = table("in.csv", format!("a\n3\n{null}\n6\n\n"));
        assert_eq!(result(&weighted.clone().input("X", one_column)), [5.0]);
    }
    let fit = recipe("kmeans").param("k", 2.0).input("X", table("in.csv", text));
    assert!(run(&fit.output("centers", Sink::memory())).is_ok());

    // The gap is longer than a chunk, so only later rows show that it is not the end.
    let long = format!("a,b\n3,4\n{}6,8\n", ",\n".repeat(100_000));
    let job = expression("row_norm(X)").input("X", table("in.csv", long)).missing(Missing::Drop);
    assert_eq!(run(&job).unwrap().report().dropped_count, 100_000);
}

#[test]
fn a_column_that_starts_empty_is_what_its_later_cells_are() {
    let text = format!("v,note,late\n{}1,hello,5\n", "1,,\n".repeat(400_000));
    for source in [table("in.csv", &text), stream(&text)] {
        let sums = named_sums(&recipe("sum").input("X", source));
        assert_eq!(sums, ("v|late".into(), vec![400_001.0, 5.0]));
    }
    let asked = sum(&text, |it| it.columns = vec!["note".into()]);
    assert_refused(run(&asked), &["line 400002", "hello"]);
}

#[test]
fn an_integer_that_is_rounded_is_refused_by_an_exact_sum_and_otherwise_warns() {
    let mtx = "%%MatrixMarket matrix array integer general\n2 1\n9007199254740993\n1\n";
    for (name, text, place) in [
        ("in.csv", "n,m\n9007199254740993,1\n", "line 2, column \"n\""),
        ("in.csv", "k;n\nx;1,5\ny;-9.007.199.254.740.993\n", "line 3, column \"n\""),
        ("in.svm", "1 1:9007199254740993\n", "line 1, column 1"),
        ("in.mtx", mtx, "line 3, column 1"),
    ] {
        let job = recipe("sum").input("X", table(name, text));
        assert!(run(&job).unwrap().report().warnings[0].contains("past 2^53"), "{text}");
        assert_refused(run(&job.param("exact", 1.0)), &[place]);
    }
    let held = sum("n\n9007199254740994\n1\n-9007199254740992\n1e30\n-1e30\n", |_| ());
    let outputs = run(&held.param("exact", 1.0)).unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [3.0]);
    assert!(outputs.report().warnings.is_empty());
}

#[test]
fn any_column_can_be_chosen_by_its_name() {
    let text = "a, a,\"x,y\",x,z\n1,2,3,4,5\n";
    for (names, expected) in [
        (&[" a"][..], &[2.0][..]),
        (&["a"], &[1.0]),
        (&["x,y"], &[3.0]),
        (&["z,x,y,x"], &[5.0, 3.0, 4.0]),
        (&["x, Z"], &[4.0, 5.0]),
    ] {
        let mut options = TableOptions::default();
        options.columns = names.iter().map(|&name| name.into()).collect();
        let stack = table("in.csv", text).table_options(options).unwrap();
        assert_eq!(result(&recipe("sum").input("X", stack)), expected, "{names:?}");
    }
    assert_eq!(result(&sum("#a,b\n1,2\n", |it| it.columns = vec!["a".into()])), [1.0]);
}

#[test]
fn libsvm_keeps_long_labels_apart_and_follows_its_own_comment() {
    let text = "9007199254740993 1:1\n9007199254740992 1:2\n+9007199254740993.0 1:4\n";
    let job = program("input k: per_row\noutput result = sum(X, by = k)")
        .input("X", table("in.svm", text))
        .input("k", Source::column("label"));
    let outputs = run(&job).unwrap();
    assert_eq!(outputs.values::<f64>("result").unwrap(), [5.0, 2.0]);
    let keys = outputs.get("result").unwrap().keys()[0].elements().collect_vec();
    assert_eq!(keys, [b"9007199254740993", b"9007199254740992"]);

    let stated = |base: &str, pairs: &str| {
        let text = format!("# Generated\n# Column indices are {base}-based\n#\n1 {pairs}\n");
        recipe("sum").input("X", table("in.svmlight", text))
    };
    assert_eq!(result(&stated("zero", "1:1 2:2")), [0.0, 1.0, 2.0]);
    assert_eq!(result(&stated("one", "2:1 3:2")), [0.0, 1.0, 2.0]);
    assert_refused(run(&stated("one", "0:1")), &["line 4", "one-based"]);
}
