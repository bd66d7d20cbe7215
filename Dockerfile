# An image for the bisect job. It holds no CUDA: the wheels bring their own, and `--gpus` brings the driver.
FROM debian:bookworm-slim

# Triton and Inductor compile at run time, so they need a compiler and Python's headers.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates g++ git libgomp1 python3 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN python3 -m venv /opt/bisectbot \
    && /opt/bisectbot/bin/pip install --no-cache-dir /src \
    && ln -s /opt/bisectbot/bin/bisectbot /opt/bisectbot/bin/uv /usr/local/bin/ \
    && rm -rf /src

# As a job's container it writes to the runner's folders, so this must be the runner's own user id.
ARG RUNNER_UID=1001
RUN useradd --uid "$RUNNER_UID" --create-home bisectbot \
    && install -d -o bisectbot -g bisectbot /cache

ENV BISECTBOT_CACHE_DIR=/cache/bisectbot \
    UV_PYTHON_INSTALL_DIR=/cache/python \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LANG=C.UTF-8
VOLUME /cache
USER bisectbot
WORKDIR /home/bisectbot
CMD ["bisectbot", "doctor"]
