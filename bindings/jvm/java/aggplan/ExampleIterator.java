package aggplan;

/** Gives a job one record at a time, on any thread but never on two at once. */
public interface ExampleIterator {
  /** The next record. An empty array ends the stream, and an exception ends the job. */
  byte[] next() throws Exception;

  /**
   * Frees what it holds. It is called exactly once after {@link Job#optimize} has been, perhaps
   * while another thread waits in {@link #next}.
   */
  void close() throws Exception;
}
