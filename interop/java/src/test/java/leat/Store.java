package leat;

import java.net.URI;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Properties;
import java.util.UUID;

/** The kinds of database that every test runs on. */
enum Store {
  SQLITE,
  POSTGRES;

  /** A new database. Closing it removes it. */
  record Database(String url, String postgresName) implements AutoCloseable {
    @Override
    public void close() throws SQLException {
      if (postgresName != null) {
        administer("DROP DATABASE " + postgresName + " WITH (FORCE)");
      }
    }
  }

  Database create(Path directory) throws SQLException {
    if (this == SQLITE) {
      return new Database("sqlite://" + directory.resolve("leat.db"), null);
    }
    String name = "leat_test_" + UUID.randomUUID().toString().replace("-", "");
    administer("CREATE DATABASE " + name + " TEMPLATE template0");
    URI server = postgres();
    String query = server.getRawQuery() == null ? "" : "?" + server.getRawQuery();
    return new Database(server.resolve("/" + name + query).toString(), name);
  }

  private static URI postgres() {
    return URI.create(Leat.setting("LEAT_TEST_POSTGRES_URL"));
  }

  private static void administer(String sql) throws SQLException {
    URI server = postgres();
    // JDBC's URLs have no place for a login.
    Properties login = new Properties();
    if (server.getUserInfo() != null) {
      String[] parts = server.getUserInfo().split(":", 2);
      login.setProperty("user", parts[0]);
      login.setProperty("password", parts.length > 1 ? parts[1] : "");
    }
    String address = server.getRawAuthority().replaceFirst(".*@", "");
    String url = "jdbc:postgresql://" + address + server.getRawPath();
    try (Connection connection = DriverManager.getConnection(url, login);
        Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }
}
