package aggplan;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.concurrent.atomic.AtomicBoolean;

/** The chosen way to run a job. It runs once, and any thread may call any method. */
public final class Plan implements AutoCloseable {
  static {
    System.loadLibrary("aggplan_jvm");
  }

  private static final Cleaner CLEANER = Cleaner.create();

  private final long number;
  private final Cleaner.Cleanable closing;
  private final AtomicBoolean hasRun = new AtomicBoolean();

  Plan(String name, String source, String[] words, ExampleIterator records, String format, long runtime) {
    long opened = open(name, source, words, records, format, runtime);
    number = opened;
    closing = CLEANER.register(this, () -> free(opened));
  }

  /** Each pass with what it reads, computes and keeps, its properties, time and memory. */
  public String explain() {
    return explain("text", false);
  }

  /** The explanation as {@code "text"}, {@code "json"}, {@code "dot"} or {@code "snapshot"}. {@code why} adds the runners-up. */
  public String explain(String format, boolean why) {
    try {
      return explanation(number, format, why);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** Runs the job, and then closes this plan. */
  public Outputs run() {
    if (hasRun.getAndSet(true)) {
      throw new AggplanException("the plan has run, or is closed");
    }
    try {
      Outputs outputs = new Outputs();
      execute(number, outputs);
      return outputs;
    } finally {
      close();
    }
  }

  /** Closes the job's iterator, and cancels a run that is under way. It may be repeated. */
  @Override
  public void close() {
    closing.clean();
  }

  private static native long open(String name, String source, String[] words, ExampleIterator records, String format, long runtime);

  private static native String explanation(long number, String format, boolean why);

  private static native void execute(long number, Outputs into);

  private static native void free(long number);
}
