# The one image of the chart. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/virtualcluster:TAG .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --workspace --bin vc-manager --bin vc-syncer --bin vc-gateway --bin vn-agent --bin kata-routes \
    && mkdir /out \
    && cd target/release \
    && cp vc-manager vc-syncer vc-gateway vn-agent kata-routes /out

# glibc and no shell, like the image that the lab tests. The chart chooses each program's user.
FROM gcr.io/distroless/cc-debian13
COPY --from=build /out/ /usr/local/bin/
COPY LICENSE /usr/share/doc/virtualcluster/LICENSE
CMD ["vc-manager", "--help"]
