# PostgreSQL's own image, with pg_inflow installed and preloaded: docker build --build-arg MAJOR=17 -t pg_inflow .
ARG MAJOR=18

FROM rust:1.95-bookworm AS rust

FROM postgres:${MAJOR}-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates make
COPY . /src
RUN make -C /src package

FROM postgres:${MAJOR}-bookworm
RUN --mount=from=build,source=/src/dist,target=/dist \
    apt-get update && apt-get install -y --no-install-recommends ca-certificates /dist/*.deb && rm -rf /var/lib/apt/lists/*
CMD ["postgres", "-c", "shared_preload_libraries=pg_inflow", "-c", "max_worker_processes=16"]
