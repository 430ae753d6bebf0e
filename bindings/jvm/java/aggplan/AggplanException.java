package aggplan;

/** Why a job was refused or failed. What an {@link ExampleIterator} threw is its cause. */
public final class AggplanException extends RuntimeException {
  private static final long serialVersionUID = 1;

  AggplanException(String message, Throwable cause) {
    super(message, cause);
  }
}
