# Untested. From the repository's root: docker build -f deploy/Dockerfile -t oncehook .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p oncehook-cli && mkdir /data

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/oncehook /usr/local/bin/oncehook
COPY --from=build --chown=nonroot:nonroot /data /data
# SQLite lives here, and oncehook.toml is read from here.
WORKDIR /data
VOLUME /data
ENV ONCEHOOK_LISTEN=0.0.0.0:8787
EXPOSE 8787
ENTRYPOINT ["oncehook"]
CMD ["serve"]
