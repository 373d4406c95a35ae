# One Debian release for both stages, since the binary links its glibc and OpenSSL.
ARG DEBIAN=trixie
ARG RUST=1.95

FROM rust:${RUST}-slim-${DEBIAN} AS build
# OpenSSL's own build needs more of Perl than a slim image has.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libssl-dev make perl pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /build
COPY Cargo.toml Cargo.lock build.rs ./
COPY benches benches
COPY examples examples
COPY src src
# Cargo features, such as `vendored-openssl`.
ARG FEATURES=""
# The commit that the binary names as its own, since .git is not copied.
ARG METAMIRROR_COMMIT=""
ARG TARGETPLATFORM
# Cargo goes by modification times, so without `touch` the cache could serve another checkout's code.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/build/target,id=metamirror-${TARGETPLATFORM},sharing=locked \
    touch build.rs src/lib.rs src/main.rs \
    && cargo build --release --locked --bin metamirror --features "${FEATURES}" \
    && install --strip target/release/metamirror /usr/local/bin/metamirror

FROM debian:${DEBIAN}-slim
LABEL org.opencontainers.image.title="metamirror" \
    org.opencontainers.image.description="Mirrors Hermes topics on Kafka, with each message's id and timestamp moved into headers" \
    org.opencontainers.image.licenses="Apache-2.0"
# `openssl` brings libssl, whose package name differs between releases.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates openssl \
    && rm -rf /var/lib/apt/lists/*
COPY LICENSE /usr/share/doc/metamirror/LICENSE
COPY --from=build /usr/local/bin/metamirror /usr/local/bin/metamirror
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
# A missing library fails the build rather than the first pod.
RUN ["metamirror", "--version"]
EXPOSE 9464
ENTRYPOINT ["metamirror"]
CMD ["--help"]
