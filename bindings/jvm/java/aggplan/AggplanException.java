package aggplan;

import java.util.Optional;
import java.util.OptionalLong;

/** Why a job was refused or failed. What an {@link ExampleIterator} threw is its cause. */
public final class AggplanException extends RuntimeException {
  private static final long serialVersionUID = 2;

  /** What an exception is about. Later releases may add kinds. */
  public enum Kind {
    /** The program has a mistake. */
    PROGRAM,
    /** One row is refused, for its tensors, its weight or a value. */
    ROW,
    /** A {@code require} of the program fails. */
    REQUIREMENT,
    /** A parameter is unknown, missing or not of its type. */
    PARAMETER,
    /** A pinned plan is not valid for the job. */
    STALE_PIN,
    /** Anything else is wrong with an input, an option or a call. */
    INPUT,
    /** A file could not be read or written. */
    IO,
    /** A result does not fit its dtype. */
    OVERFLOW,
    /** No plan fits the memory budget. */
    BUDGET,
    /** Other jobs of its {@link SharedRuntime} hold the memory. A later try may succeed. */
    TIMEOUT,
    /** The iterator failed, with the cause. */
    SOURCE,
    /** The plan was closed during its run. */
    CANCELLED,
    /** The system refused something. */
    SYSTEM,
  }

  private final Kind kind;
  private final String input;
  private final String parameter;
  private final String rowName;
  private final long row;
  private final long line;

  AggplanException(String message) {
    this(message, null, Kind.INPUT.name(), "", "", "", -1, -1);
  }

  /** What is not known is empty, or negative. */
  private AggplanException(
      String message, Throwable cause, String kind, String input, String parameter, String rowName, long row, long line) {
    super(message, cause);
    this.kind = Kind.valueOf(kind);
    this.input = input;
    this.parameter = parameter;
    this.rowName = rowName;
    this.row = row;
    this.line = line;
  }

  /** What it is about, to match on. */
  public Kind kind() {
    return kind;
  }

  /** The name of the program's input. */
  public Optional<String> input() {
    return known(input);
  }

  /** The name of the parameter. */
  public Optional<String> parameter() {
    return known(parameter);
  }

  /** The name of the row, such as its file. */
  public Optional<String> rowName() {
    return known(rowName);
  }

  /** The position of the row in its input, from 0. */
  public OptionalLong row() {
    return known(row);
  }

  /** The number of the line in a table of text, from 1. */
  public OptionalLong line() {
    return known(line);
  }

  private static Optional<String> known(String name) {
    return name.isEmpty() ? Optional.empty() : Optional.of(name);
  }

  private static OptionalLong known(long number) {
    return number < 0 ? OptionalLong.empty() : OptionalLong.of(number);
  }
}
