package aggplan;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.function.ToDoubleFunction;

/** A dtype, a shape, and values in row-major order. */
public final class Tensor {
  private final String dtype;
  private final long[] shape;
  private final byte[] bytes;

  Tensor(String dtype, long[] shape, byte[] bytes) {
    this.dtype = dtype;
    this.shape = shape;
    this.bytes = bytes;
  }

  /** The type of its values, such as {@code "f64"}. */
  public String dtype() {
    return dtype;
  }

  /** The lengths of its dimensions, outermost first. */
  public long[] shape() {
    return shape.clone();
  }

  /** Its values as they are, read-only and little-endian. */
  public ByteBuffer bytes() {
    return ByteBuffer.wrap(bytes).asReadOnlyBuffer().order(ByteOrder.LITTLE_ENDIAN);
  }

  /** Its values, if they are {@code f64}, {@code f32} or {@code i64}, as all from records are. */
  public double[] doubles() {
    ToDoubleFunction<ByteBuffer> next =
        switch (dtype) {
          case "f64" -> ByteBuffer::getDouble;
          case "f32" -> ByteBuffer::getFloat;
          case "i64" -> ByteBuffer::getLong;
          default -> throw new AggplanException("the tensor holds " + dtype + "; read its bytes()");
        };
    double[] values = new double[bytes.length / (dtype.equals("f32") ? 4 : 8)];
    ByteBuffer buffer = bytes();
    for (int at = 0; at < values.length; at++) {
      values[at] = next.applyAsDouble(buffer);
    }
    return values;
  }
}
