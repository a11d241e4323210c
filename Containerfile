# podman build -t rnicsim . && podman run --rm -v rnicsim-cache:/cache -v "$PWD":/work rnicsim rnicsim run
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cp "$(./release)" /rnicsim

# Its sources name a Debian mirror. Certificates are for one that has HTTPS, and perl builds the debug kernels.
FROM debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates perl && rm -rf /var/lib/apt/lists
COPY --from=build /rnicsim /usr/local/bin/rnicsim
ENV RNICSIM_CACHE=/cache
RUN install -d -m 1777 /cache
WORKDIR /work
CMD ["rnicsim", "--help"]
