//! What happens around a run: its inputs change, its pipes close, another has the same files, it is stopped.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::SystemTime,
};

use aggplan::{
    DType, Error, Result, Runtime, Sink, Source,
    coordinator::{Interceptor, Iteration},
};
use itertools::Itertools;
use tempfile::TempDir;

use crate::{
    command::{clients, shell},
    normal, program,
    support::{npy, tensor},
};

const LOOP: &str = "z = zeros(X)\nrepeat 2 { z = z + median(X - z) / 2 }\noutput result = z";

/// Does something at the Nth time that a run asks whether to go on, which it also does to reserve memory.
struct AtNth<F>(AtomicI64, F);

impl<F: Fn() -> Result<()> + Sync> Interceptor for AtNth<F> {
    fn heartbeat(&self, _: f64) -> Result<()> {
        if self.0.fetch_sub(1, Relaxed) == 0 { self.1() } else { Ok(()) }
    }
    fn before_round(&self, _: u64) -> Result<()> {
        self.heartbeat(0.0)
    }
    fn after_iteration(&self, _: &Iteration<'_>) -> Result<()> {
        self.heartbeat(0.0)
    }
}

impl<F> AtNth<F> {
    fn has_acted(&self) -> bool {
        self.0.load(Relaxed) < 0
    }
}

#[test]
fn a_run_that_is_stopped_anywhere_gives_its_memory_back_and_leaves_the_old_output() {
    let (x, folder) = (normal(0, 200), TempDir::new().unwrap());
    let (out, stack) = (folder.path().join("out.npy"), Source::array(&x, &[5, 40]).unwrap());
    let job = program(LOOP).input("X", stack).output("result", Sink::file(&out));
    let within =
        |bytes| Runtime::builder().memory(bytes).threads(2).build().unwrap().optimize(&job);
    let Err(Error::Budget { least_bytes, .. }) = within(1) else { panic!("it fits") };
    // With a byte of the budget lost, the next run would wait for ever.
    let plan = within(least_bytes).unwrap();
    fs::write(&out, "old").unwrap();
    let stops = (0..).take_while(|&n| {
        let stopper = AtNth(n.into(), || Err(Error::Cancelled));
        let outcome = plan.run_with(&[&stopper]);
        assert_eq!(matches!(outcome, Err(Error::Cancelled)), stopper.has_acted());
        assert_eq!(fs::read(&out).unwrap() == b"old", stopper.has_acted());
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        stopper.has_acted()
    });
    assert!(dbg!(stops.count()) > 5);
}

#[test]
fn an_input_that_changes_or_shrinks_at_any_moment_is_an_error_or_has_no_effect() {
    let (x, folder) = (normal(0, 30_000), TempDir::new().unwrap());
    let array = npy(folder.path(), "x", &tensor("", DType::F64, &[100, 300], &x), false, false);
    let (table, lines) = (folder.path().join("x.csv"), x.chunks(2).map(|it| it.iter().join(",")));
    fs::write(&table, format!("a,b\n{}\n", lines.format("\n"))).unwrap();
    let runtime = Runtime::builder().memory(2 << 20).threads(2).build().unwrap();
    for (path, shrinks) in [array, table].iter().cartesian_product([false, true]) {
        let (bytes, file) =
            (fs::read(path).unwrap(), File::options().write(true).open(path).unwrap());
        let run = |interceptor: &dyn Interceptor| {
            file.write_all_at(&bytes, 0)
                .and_then(|()| file.set_modified(SystemTime::UNIX_EPOCH))
                .unwrap();
            let job =
                program(LOOP).input("X", Source::file(path)?).constrain("block=4096".parse()?);
            Ok::<_, Error>(
                runtime.optimize(&job)?.run_with(&[interceptor])?.values::<f64>("result")?.to_vec(),
            )
        };
        let (expected, half) = (run(&aggplan::Monitor::new()).unwrap(), bytes.len() as u64 / 2);
        let change = || {
            if shrinks { file.set_len(half) } else { file.write_all_at(&[b'1'; 64], half) }
                .unwrap();
            Ok(())
        };
        let mut refusals = 0;
        for n in 0.. {
            let changer = AtNth(n.into(), change);
            match run(&changer) {
                Ok(found) => assert_eq!(found, expected),
                Err(error) => {
                    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
                    refusals += 1;
                }
            }
            if !changer.has_acted() {
                break;
            }
        }
        assert!(dbg!(refusals) > 1);
    }
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let folder = TempDir::new().unwrap();
    let script = "printf 'input X: stack\\noutput result = X' > p.agg; (echo a; seq 200000) > x.csv
        (aggplan run p.agg x.csv --json 2> errors || echo $? > status) | head -c 1
        cat status; grep -v '^note' errors || true
        aggplan run mean x.csv -o out.csv 2>&-; cat out.csv
        aggplan run mean x.csv --columns a 2>&1 > /dev/full || true";
    let expected = "{1\na\n100000.5\nerror: cannot print: No space left on device (os error 28)\n";
    assert_eq!(shell(folder.path(), script).out, expected);
}

#[test]
fn runs_with_the_same_output_each_write_it_whole() {
    let folder = clients(&[1.0, 2.0, 9.0]);
    let script = "for i in 1 2 3 4 5; do
            for c in c000* c001* c002*; do (aggplan run mean $c -o out/ -o out.npy || echo failed) & done; wait
            aggplan run mean out
        done 2>&1; ls -A";
    let printed = shell(folder.path(), script).out;
    assert_eq!(printed.matches(".0, 0.5]").count(), 5, "{printed}");
    assert!(!printed.contains("failed"), "{printed}");
    assert!(!printed.contains(".aggplan"), "{printed}");
}

#[test]
fn runs_with_the_same_state_each_make_a_round_or_are_refused() {
    let folder = clients(&[1.0, 2.0, 9.0]);
    let script = "for i in 1 2 3 4 5 6 7 8; do
            aggplan run fedavgm c000* c001* -i base=c002.safetensors -o c002.safetensors --state state &
        done; wait; cat state/state.json";
    let done = shell(folder.path(), script);
    let rounds = done.errors.matches("this was round").count();
    assert_eq!(rounds + done.errors.matches("another run").count(), 8, "{}", done.errors);
    assert!(done.out.contains(&format!("\"rounds\": {rounds},")), "{}", done.out);
}
