package aggplan;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;

/** Threads and a memory budget for all the jobs that are {@linkplain Job#runtime given it}. */
public final class SharedRuntime implements AutoCloseable {
  static {
    System.loadLibrary("aggplan_jvm");
  }

  private static final Cleaner CLEANER = Cleaner.create();

  final long number;
  private final Cleaner.Cleanable closing;

  /** Takes a budget such as {@code "1GiB"}, and the number of threads. */
  public SharedRuntime(String memory, int threads) {
    long opened = open(new String[] {"--memory=" + memory, "--threads=" + threads});
    number = opened;
    closing = CLEANER.register(this, () -> free(opened));
  }

  /** What the running jobs hold together. */
  public long reservedBytes() {
    try {
      return reserved(number);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  /** No more jobs can be planned on it. The plans that were go on. */
  @Override
  public void close() {
    closing.clean();
  }

  private static native long open(String[] words);

  private static native long reserved(long number);

  private static native void free(long number);
}
