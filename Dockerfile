FROM python:3.12.11-slim-bookworm

COPY pyproject.toml README.md /src/
COPY streamer /src/streamer
RUN pip install --no-cache-dir "/src[avro,protobuf]" && useradd --uid 10001 --create-home streamer

# The kernels are compiled into the image, so that a container starts at once. They are compiled for any
# processor, since kernels for the machine that built the image would be of no use on another kind.
ENV NUMBA_CACHE_DIR=/opt/streamer-kernels NUMBA_CPU_NAME=generic
RUN python -m streamer.cli.precompile

# A number, so that an orchestrator can verify that it is not root.
USER 10001
EXPOSE 9464
ENTRYPOINT ["streamer"]
CMD ["--help"]
