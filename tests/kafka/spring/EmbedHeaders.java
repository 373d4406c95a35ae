import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.springframework.cloud.stream.binder.EmbeddedHeaderUtils;
import org.springframework.cloud.stream.binder.MessageValues;

/** Prints values as Spring Cloud Stream writes them under `headerMode: embeddedHeaders`, in Base64. */
public class EmbedHeaders {
  public static void main(String[] arguments) throws Exception {
    Map<String, Object> headers = new LinkedHashMap<>();
    headers.put("contentType", "application/json");
    headers.put("id", UUID.fromString("b0830f5e-0000-4000-8000-000000000001"));
    headers.put("timestamp", 1700000000123L);
    headers.put("sequenceNumber", 3);
    headers.put("city", "\u0141\u00f3d\u017a \"1\"\n");
    headers.put("tags", List.of("a", "b"));
    print(headers, "{\"n\":1.10}".getBytes());
    print(Map.of("contentType", "application/octet-stream"), new byte[] {(byte) 0xff, 0, 1});
    print(Map.of(), "no headers".getBytes());
    print(Map.of("id", "empty"), new byte[0]);
  }

  static void print(Map<String, Object> headers, byte[] payload) throws Exception {
    String[] names = headers.keySet().toArray(String[]::new);
    byte[] value = EmbeddedHeaderUtils.embedHeaders(new MessageValues(payload, headers), names);
    System.out.println(Base64.getEncoder().encodeToString(value));
  }
}
