# From the repository's root: docker build -f deploy/Dockerfile -t tillkeeper .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/dist/tillkeeper /usr/local/bin/
USER 65532:65532
ENV TILLKEEPER_CONFIG=/etc/tillkeeper/config/tillkeeper.yaml TILLKEEPER_LOG_FORMAT=json
EXPOSE 8080 8081
ENTRYPOINT ["tillkeeper"]
CMD ["serve"]
