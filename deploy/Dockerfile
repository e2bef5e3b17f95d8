# Build it from the root of the repository: docker build --file deploy/Dockerfile --tag leat:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --profile dist --locked --package leat && cp target/dist/leat /leat

FROM debian:bookworm-slim
# The roots verify PostgreSQL, an OTLP collector and followed XMTP nodes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner=65532 --group=65532 /var/lib/leat
COPY --from=build /leat /usr/local/bin/leat
COPY LICENSE /usr/share/doc/leat/

# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 65532:65532
WORKDIR /var/lib/leat
ENV LEAT_LISTEN=0.0.0.0:2113
EXPOSE 2113/tcp 2113/udp
ENTRYPOINT ["leat"]
CMD ["serve"]
