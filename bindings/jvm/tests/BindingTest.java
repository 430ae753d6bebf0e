import aggplan.AggplanException;
import aggplan.ExampleIterator;
import aggplan.Job;
import aggplan.Outputs;
import aggplan.Plan;
import aggplan.SharedRuntime;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.ref.WeakReference;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

/** Each public method without arguments is a test. */
public final class BindingTest {
  public static void main(String[] arguments) throws Exception {
    for (Method test : BindingTest.class.getDeclaredMethods()) {
      if (test.getModifiers() == java.lang.reflect.Modifier.PUBLIC) {
        test.invoke(new BindingTest());
        System.out.println("ok " + test.getName());
      }
    }
  }

  private static AggplanException refusalOf(Job job) {
    try {
      job.optimize().run();
    } catch (AggplanException refusal) {
      return refusal;
    }
    throw new AssertionError("the job ran");
  }

  private static Records lines(String... lines) {
    return new Records(lines.length, index -> lines[index].getBytes(StandardCharsets.UTF_8));
  }

  private static void expectKind(AggplanException refusal, AggplanException.Kind kind) {
    if (refusal.kind() != kind) {
      throw new AssertionError(refusal.kind() + ", not " + kind, refusal);
    }
  }

  public void errorsAreToldApartByTheirKind() {
    AggplanException parameter = refusalOf(Job.of("trimmed_mean").records(lines("a", "1"), "csv").param("trim_cuont", 0));
    expectKind(parameter, AggplanException.Kind.PARAMETER);
    AggplanException row = refusalOf(Job.of("mean").records(lines("a", "1", "inf"), "csv"));
    expectKind(row, AggplanException.Kind.ROW);
    if (!parameter.parameter().orElseThrow().equals("trim_cuont") || row.line().orElseThrow() != 3) {
      throw new AssertionError("the parameter or the line is wrong");
    }
    String source = "input X: stack\nrequire(max(row_norm(X)) > 5, \"small\")\noutput result = mean(X)";
    expectKind(refusalOf(Job.ofSource(source).records(lines("a", "1"), "csv")), AggplanException.Kind.REQUIREMENT);
  }

  public void aJobThatCannotGetItsMemoryTimesOut() throws Exception {
    CountDownLatch mayEnd = new CountDownLatch(1);
    try (SharedRuntime runtime = new SharedRuntime("4MiB", 1)) {
      List<CompletableFuture<Outputs>> running = new ArrayList<>();
      Throwable refusal = null;
      // Each of these holds its memory until it may end, so one of them finds none.
      while (refusal == null) {
        Records records = new Records(400_001, index -> {
          if (index == 400_000) {
            mayEnd.await();
          }
          return (index == 0 ? "a" : "1").getBytes(StandardCharsets.UTF_8);
        });
        Plan plan = Job.of("mean").records(records, "csv").runtime(runtime).option("max-wait", 0).optimize();
        long reserved = runtime.reservedBytes();
        CompletableFuture<Outputs> run = CompletableFuture.supplyAsync(plan::run, work -> new Thread(work).start());
        while (!run.isDone() && runtime.reservedBytes() == reserved) {
          Thread.sleep(1);
        }
        if (run.isDone()) {
          refusal = run.handle((outputs, failure) -> failure.getCause()).get();
        } else {
          running.add(run);
        }
      }
      mayEnd.countDown();
      running.forEach(CompletableFuture::join);
      expectKind((AggplanException) refusal, AggplanException.Kind.TIMEOUT);
    }
  }

  private interface Maker {
    byte[] record(int index) throws Exception;
  }

  private static class Records implements ExampleIterator {
    final AtomicInteger taken = new AtomicInteger();
    final AtomicInteger closed = new AtomicInteger();
    private final int count;
    private final Maker maker;

    Records(int count, Maker maker) {
      this.count = count;
      this.maker = maker;
    }

    @Override
    public byte[] next() throws Exception {
      int index = taken.getAndIncrement();
      return index < count ? maker.record(index) : new byte[0];
    }

    @Override
    public void close() throws IOException {
      closed.incrementAndGet();
    }
  }

  /** A field of a protocol buffer, of under 128 bytes. */
  private static byte[] field(int number, byte[]... parts) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    bytes.writeBytes(new byte[] {(byte) (number << 3 | 2), 0});
    List.of(parts).forEach(bytes::writeBytes);
    byte[] field = bytes.toByteArray();
    field[1] = (byte) (field.length - 2);
    return field;
  }

  private static byte[] utf8(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  /** A tf.train.Example with the float "x" and the text "site". */
  private static byte[] example(int x) {
    byte[] number = ByteBuffer.allocate(4).order(ByteOrder.LITTLE_ENDIAN).putFloat(x).array();
    byte[] site = utf8(x % 2 == 0 ? "even" : "odd \uD83D\uDE00");
    return field(
        1,
        field(1, field(1, utf8("x")), field(2, field(2, field(1, number)))),
        field(1, field(1, utf8("site")), field(2, field(1, field(1, site)))));
  }

  private static Records counting(int count) {
    return new Records(count, BindingTest::example);
  }

  private static void same(Object found, Object expected) {
    if (!Objects.deepEquals(found, expected)) {
      throw new AssertionError(java.util.Arrays.deepToString(new Object[] {found, "is not", expected}));
    }
  }

  private static AggplanException refused(String words, Runnable work) {
    try {
      work.run();
    } catch (AggplanException error) {
      if (error.getMessage().contains(words)) {
        return error;
      }
      throw error;
    }
    throw new AssertionError("it was not refused with: " + words);
  }

  public void aJobIsOptimizedExplainedAndRun() {
    Records records = counting(200_001);
    try (Plan plan = Job.of("mean").records(records).option("memory", "8MiB").optimize()) {
      same(plan.explain().contains("from the iterator"), true);
      same(plan.explain("json", true).contains("\"passes\""), true);
      refused("yaml", () -> plan.explain("yaml", false));
      Outputs outputs = plan.run();
      same(outputs.get("result").doubles(), new double[] {100_000});
      same(outputs.columns(), List.of("x"));
      refused("result", () -> outputs.get("nothing"));
      refused("has run", plan::run);
      refused("has run", plan::explain);
    }
    same(List.of(records.taken.get(), records.closed.get()), List.of(200_002, 1));
  }

  public void twoPassesReadTheRecordsOnce() {
    Records records = counting(4);
    String spread = "input X: stack\nparam times\noutput result = times * mean(abs(X - mean(X)))";
    Outputs outputs = Job.ofSource(spread).records(records).param("times", 3).optimize().run();
    same(outputs.get("result").doubles(), new double[] {3});
    same(List.of(records.taken.get(), records.closed.get()), List.of(5, 1));
  }

  public void groupsKeepTheirText() {
    Outputs outputs = Job.of("stats").records(counting(5)).input("by", "@site").optimize().run();
    same(outputs.groups(), Map.of("site", List.of("even", "odd \uD83D\uDE00")));
    same(outputs.get("count").doubles(), new double[] {3, 2});
    same(outputs.get("count").shape(), new long[] {2, 1});
  }

  public void filesAndLinesAreSourcesToo() {
    Path[] updates =
        IntStream.rangeClosed(1, 5)
            .mapToObj(client -> Path.of("examples/updates/client" + client + ".safetensors"))
            .toArray(Path[]::new);
    Outputs model = Job.of("median").files(updates).optimize().run();
    same(model.tensors("result").get("dense.bias").doubles(), new double[] {0.6875, -0.375});
    Records lines = new Records(4, index -> utf8(index == 0 ? "age" : index + "0"));
    same(Job.of("sum").records(lines, "csv").optimize().run().get("result").doubles(), new double[] {60});
  }

  public void whatNextThrowsIsTheCause() {
    for (int at : new int[] {0, 100_000}) {
      IOException exception = new IOException("the store is gone");
      StackOverflowError error = new StackOverflowError();
      for (Throwable thrown : List.of(exception, error)) {
        Records records =
            new Records(
                1 << 30,
                index -> {
                  if (index < at) {
                    return example(index);
                  } else if (thrown == error) {
                    throw error;
                  }
                  throw exception;
                });
        same(refused("next()", () -> Job.of("mean").records(records).optimize().run()).getCause(), thrown);
        same(List.of(records.taken.get(), records.closed.get()), List.of(at + 1, 1));
      }
    }
  }

  public void whatCloseThrowsIsTheCauseAndNoFileIsWritten() throws IOException {
    IOException thrown = new IOException("it cannot be closed");
    Records records =
        new Records(3, BindingTest::example) {
          @Override
          public void close() throws IOException {
            super.close();
            throw thrown;
          }
        };
    Path folder = Files.createTempDirectory("aggplan");
    Job job = Job.of("mean").records(records).output("result", folder.resolve("mean.npy"));
    same(refused("close()", () -> job.optimize().run()).getCause(), thrown);
    same(records.closed.get(), 1);
    // This fails unless the folder is empty.
    Files.delete(folder);
  }

  public void theIteratorIsClosedOnceWhateverIsRefused() {
    Map<String, Job> jobs =
        Map.of(
            "median", Job.of("medain"),
            "stack", Job.ofSource("input X: stak"),
            "option(\"memory\")", Job.of("mean").option("memroy", 1),
            "budget", Job.of("mean").option("memory", 1),
            "nowhere", Job.of("mean").input("weights", "@nowhere"));
    jobs.forEach(
        (words, job) -> {
          Records records = counting(3);
          refused(words, () -> job.records(records).optimize().run());
          refused("only once", job::optimize);
          same(records.closed.get(), 1);
        });
    Map<String, Records> streams =
        Map.of(
            "null", new Records(3, index -> null),
            "record 2", new Records(3, index -> index == 1 ? new byte[] {-1, -1} : example(index)),
            "no ", counting(0));
    streams.forEach(
        (words, records) -> {
          refused(words, () -> Job.of("mean").records(records).optimize().run());
          same(records.closed.get(), 1);
        });
  }

  public void closingAPlanEndsARunThatWaitsForARecord() throws Exception {
    CountDownLatch waiting = new CountDownLatch(1);
    CountDownLatch released = new CountDownLatch(1);
    Maker stalling =
        index -> {
          if (index == 100_000) {
            waiting.countDown();
            released.await();
          }
          return example(index);
        };
    Records records =
        new Records(1 << 30, stalling) {
          @Override
          public void close() throws IOException {
            super.close();
            released.countDown();
          }
        };
    Plan plan = Job.of("mean").records(records).optimize();
    CompletableFuture<?> run = CompletableFuture.runAsync(() -> refused("", plan::run));
    waiting.await();
    plan.close();
    plan.close();
    run.get();
    same(records.closed.get(), 1);
  }

  public void aForgottenPlanClosesItsIteratorAndLetsGoOfIt() throws InterruptedException {
    Records records = counting(1_000_000);
    AtomicInteger closed = records.closed;
    WeakReference<Records> weak = new WeakReference<>(records);
    Job.of("mean").records(records).optimize();
    records = null;
    for (int tries = 0; weak.get() != null && tries < 1000; tries++) {
      System.gc();
      Thread.sleep(10);
    }
    same(weak.get(), null);
    same(closed.get(), 1);
  }

  public void jobsRunOnManyThreads() {
    IntStream.range(1, 100)
        .parallel()
        .forEach(
            count -> {
              Outputs outputs = Job.of("median").records(counting(count)).optimize().run();
              same(outputs.get("result").doubles(), new double[] {(count - 1) / 2.0});
            });
  }
}
