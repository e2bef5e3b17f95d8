package leat;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.kurrent.dbclient.EventData;
import io.kurrent.dbclient.KurrentDBClient;
import io.kurrent.dbclient.KurrentDBConnectionString;
import io.kurrent.dbclient.ReadResult;
import io.kurrent.dbclient.ResolvedEvent;
import io.kurrent.dbclient.WriteResult;
import java.io.IOException;
import java.nio.file.Path;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.stream.IntStream;

/** A {@code leat serve} process on a new database and a free loopback port. */
final class Leat implements AutoCloseable {
  private static final String LISTENING = "Leat is listening on ";

  final String address;
  final KurrentDBClient client;
  private final Store.Database database;
  private final Process process;
  private final List<KurrentDBClient> clients = new ArrayList<>();

  Leat(Store store, Path directory, String... flags) throws IOException, SQLException {
    database = store.create(directory);
    List<String> command = new ArrayList<>(List.of(setting("LEAT_TEST_BINARY"), "serve"));
    command.addAll(List.of("--db", database.url(), "--listen", "127.0.0.1:0"));
    command.addAll(List.of(flags));
    ProcessBuilder builder = new ProcessBuilder(command);
    builder.environment().keySet().removeIf(name -> name.startsWith("LEAT_"));
    process = builder.redirectError(ProcessBuilder.Redirect.INHERIT).start();
    String line = process.inputReader().readLine();
    assertNotNull(line, "the server ended before it listened");
    address = line.substring(LISTENING.length());
    client = connect("kurrentdb://" + address + "?tls=false");
  }

  /** Another client, which is shut down with the server. */
  KurrentDBClient connect(String connectionString) {
    var made = KurrentDBClient.create(KurrentDBConnectionString.parseOrThrow(connectionString));
    clients.add(made);
    return made;
  }

  WriteResult append(String stream, int count) {
    return client.appendToStream(stream, events(count)).join();
  }

  @Override
  public void close() throws SQLException {
    clients.forEach(KurrentDBClient::shutdown);
    process.destroyForcibly().onExit().join();
    database.close();
  }

  static EventData[] events(int count) {
    return IntStream.range(0, count)
        .mapToObj(n -> ("{\"total\":" + n + "}").getBytes(UTF_8))
        .map(data -> EventData.builderAsJson("Placed", data).build())
        .toArray(EventData[]::new);
  }

  /** Shows an event as REVISION@STREAM. */
  static String label(ResolvedEvent resolved) {
    return resolved.getEvent().getRevision() + "@" + resolved.getEvent().getStreamId();
  }

  static List<String> labels(CompletableFuture<ReadResult> read) {
    return read.join().getEvents().stream().map(Leat::label).toList();
  }

  static <T extends Throwable> T assertFails(Class<T> expected, CompletableFuture<?> call) {
    return assertInstanceOf(expected, assertThrows(ExecutionException.class, call::get).getCause());
  }

  /** Waits until the condition holds. The test's timeout ends a wait in vain. */
  static void eventually(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      Thread.sleep(20);
    }
  }

  static String setting(String name) {
    String value = System.getenv(name);
    assertNotNull(value, name + " is not set: run these tests with `cargo xtask interop java`");
    return value;
  }
}
