# An image for CPUs. See docs/install.md.
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends make
WORKDIR /source
COPY . .
RUN make package

FROM debian:12-slim
COPY --from=build /source/build/samewise_*.deb /tmp/
RUN apt-get update && \
    apt-get install -y --no-install-recommends /tmp/samewise_*.deb ffmpeg openmpi-bin libucx0 && \
    rm -r /var/lib/apt/lists/* /tmp/samewise_*.deb && \
    useradd --create-home samewise && install -d -o samewise /models
USER samewise
ENV HF_HOME=/models
VOLUME /models
EXPOSE 8000
ENTRYPOINT ["samewise", "serve", "--host", "0.0.0.0"]
CMD ["HuggingFaceTB/SmolLM2-135M-Instruct"]
