package aggplan;

import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** A program with its inputs, parameters and options, which mean what the command's do. */
public final class Job {
  private final String name;
  private final String source;
  private final List<String> words = new ArrayList<>();
  private final List<String> files = new ArrayList<>();
  private ExampleIterator records;
  private String format;
  private SharedRuntime runtime;

  private Job(String name, String source) {
    this.name = name;
    this.source = source;
  }

  /** A job of a recipe, or of the program in an {@code .agg} file. */
  public static Job of(String nameOrPath) {
    return new Job(Objects.requireNonNull(nameOrPath), null);
  }

  /** A job of a program's text. */
  public static Job ofSource(String source) {
    return new Job(null, Objects.requireNonNull(source));
  }

  /** Takes the first stack from serialized {@code tf.train.Example} records. */
  public Job records(ExampleIterator records) {
    return records(records, "tfrecord");
  }

  /** Takes the first stack from records of a format. Each of {@code "csv"} or {@code "libsvm"} is a line. */
  public Job records(ExampleIterator records, String format) {
    if (this.format != null) {
      throw new AggplanException("the job has records already");
    }
    this.records = Objects.requireNonNull(records);
    this.format = Objects.requireNonNull(format);
    return this;
  }

  /** Takes the first stack from files. */
  public Job files(Path... paths) {
    for (Path path : paths) {
      files.add(path.toAbsolutePath().toString());
    }
    return this;
  }

  /** Gives an input: a path, a number, numbers such as {@code "10,20"}, or {@code "@column"}. */
  public Job input(String name, Object value) {
    return option("input", name + "=" + (value instanceof Path path ? path.toAbsolutePath() : value));
  }

  /** Gives a parameter: a number, a boolean or patterns. */
  public Job param(String name, Object value) {
    return option("param", name + "=" + value);
  }

  /** Writes an output to a file. Until this is called, all outputs are returned. */
  public Job output(String name, Path file) {
    return option("output", name + "=" + file);
  }

  /** Gives an option without its dashes, such as {@code option("memory", "64MiB")}. */
  public Job option(String name, Object value) {
    words.add("--" + name + "=" + value);
    return this;
  }

  /** Gives an option that has no value, such as {@code "reproducible"}. */
  public Job option(String name) {
    words.add("--" + name);
    return this;
  }

  /** Shares a runtime. The option {@code memory} is then a cap, and {@code max-wait} the seconds to wait for it. */
  public Job runtime(SharedRuntime runtime) {
    this.runtime = Objects.requireNonNull(runtime);
    return this;
  }

  /** Finds the fastest plan that fits the budget. The plan takes over the records. */
  public synchronized Plan optimize() {
    if (format != null && records == null) {
      throw new AggplanException("the records have been given to a plan, and can be read only once");
    }
    List<String> all = new ArrayList<>(words);
    all.add("--");
    all.addAll(files);
    ExampleIterator given = records;
    records = null;
    try {
      return new Plan(name, source, all.toArray(new String[0]), given, format, runtime == null ? 0 : runtime.number);
    } finally {
      Reference.reachabilityFence(runtime);
    }
  }
}
