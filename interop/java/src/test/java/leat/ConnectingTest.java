package leat;

import static leat.Leat.assertFails;
import static leat.Leat.events;
import static leat.Leat.labels;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.kurrent.dbclient.KurrentDBClient;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.io.TempDir;

class ConnectingTest {
  @TempDir Path directory;

  @OnBothStores
  void discoveringClientFindsTheServer(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      leat.append("order-1", 1);
      // In a list of several seeds, this client cannot parse a port above 32767.
      KurrentDBClient client = leat.connect("kurrentdb+discover://" + leat.address + "?tls=false");
      assertEquals(List.of("0@order-1"), labels(client.readAll()));
    }
  }

  @OnBothStores
  void onlyTheRightPasswordIsLetIn(Store store) throws Exception {
    String request =
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=leat -out tls.crt -keyout tls.key"
            + " -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE";
    ProcessBuilder openssl = new ProcessBuilder(request.split(" ")).directory(directory.toFile());
    assertEquals(0, openssl.redirectError(ProcessBuilder.Redirect.DISCARD).start().waitFor());
    Path certificate = directory.resolve("tls.crt");
    String[] flags = {
      "--tls-cert=" + certificate,
      "--tls-key=" + directory.resolve("tls.key"),
      "--admin-password-file=" + Files.writeString(directory.resolve("password"), "Secret-42\n"),
    };
    try (Leat leat = new Leat(store, directory, flags)) {
      String rest = leat.address.replace("127.0.0.1", "localhost") + "?tlsCaFile=" + certificate;
      KurrentDBClient admin = leat.connect("kurrentdb+discover://admin:Secret-42@" + rest);
      admin.appendToStream("order-1", events(1)).get();
      assertEquals(List.of("0@order-1"), labels(admin.readAll()));

      Map.of("admin:changeit@", "UNAUTHENTICATED", "", "PERMISSION_DENIED")
          .forEach(
              (login, code) -> {
                var deletion = leat.connect("kurrentdb://" + login + rest).deleteStream("order-1");
                String refusal = assertFails(RuntimeException.class, deletion).getMessage();
                assertTrue(refusal.startsWith(code), refusal);
              });
    }
  }
}
