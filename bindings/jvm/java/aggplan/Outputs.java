package aggplan;

import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** What a run returns: the outputs that went to memory, and a report. */
public final class Outputs {
  private final Map<String, Map<String, Tensor>> outputs = new LinkedHashMap<>();
  private final Map<String, List<String>> groups = new LinkedHashMap<>();
  private final List<String> columns = new ArrayList<>();
  private final List<String> warnings = new ArrayList<>();
  private String report;

  Outputs() {}

  /** The names of the outputs, in the program's order. */
  public List<String> names() {
    return List.copyOf(outputs.keySet());
  }

  /** An output that is one tensor. */
  public Tensor get(String name) {
    Map<String, Tensor> tensors = tensors(name);
    if (tensors.size() != 1) {
      throw new AggplanException("the output `" + name + "` has " + tensors.size() + " tensors, not one");
    }
    return tensors.values().iterator().next();
  }

  /** The tensors of an output, by name. */
  public Map<String, Tensor> tensors(String name) {
    if (!outputs.containsKey(name)) {
      throw new AggplanException("there is no output `" + name + "` in memory; there are " + names());
    }
    return Collections.unmodifiableMap(outputs.get(name));
  }

  /** The names of the columns, if the stack has any. */
  public List<String> columns() {
    return Collections.unmodifiableList(columns);
  }

  /** For each column of keys, its text in each group, or {@code null} where the key is null. */
  public Map<String, List<String>> groups() {
    return Collections.unmodifiableMap(groups);
  }

  /** What the command would print after {@code warning:}. */
  public List<String> warnings() {
    return Collections.unmodifiableList(warnings);
  }

  /** What happened, as JSON. */
  public String report() {
    return report;
  }

  // The native library calls these two.

  private void addText(String what, String field, String text) {
    switch (what) {
      case "report" -> report = text;
      case "warning" -> warnings.add(text);
      case "column" -> columns.add(text);
      case "null key" -> groups.computeIfAbsent(field, key -> new ArrayList<>()).add(null);
      default -> groups.computeIfAbsent(field, key -> new ArrayList<>()).add(text);
    }
  }

  private void addTensor(String output, String name, String dtype, long[] shape, byte[] bytes) {
    outputs.computeIfAbsent(output, key -> new LinkedHashMap<>()).put(name, new Tensor(dtype, shape, bytes));
  }
}
