FROM python:3.12.11-slim-bookworm

COPY pyproject.toml README.md /src/
COPY streamer /src/streamer
RUN pip install --no-cache-dir /src && useradd --uid 10001 --create-home streamer

# A number, so that an orchestrator can verify that it is not root.
USER 10001
ENV NUMBA_CACHE_DIR=/home/streamer/.cache/numba
# A moment of the demo compiles the kernel into the image, so that a container starts at once.
RUN STREAMER_HTTP__PORT=0 streamer demo --seconds 1

EXPOSE 9464
ENTRYPOINT ["streamer"]
CMD ["--help"]
