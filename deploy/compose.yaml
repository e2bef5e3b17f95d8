# Leat and PostgreSQL for one developer's machine. There are no logins, so only loopback is published.
#
#   POSTGRES_PASSWORD=… docker compose --file deploy/compose.yaml up --build
name: leat

services:
  leat:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, --listen=0.0.0.0:2113, --advertise=localhost, --insecure]
    environment:
      LEAT_DB: postgres://leat@postgres:5432/leat
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    ports:
      - 127.0.0.1:2113:2113/tcp
      - 127.0.0.1:2113:2113/udp
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 15s
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: leat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new volume listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=leat]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
