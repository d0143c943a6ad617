# The server, for a CPU or an NVIDIA GPU. docs/installing.md shows how to run it.
FROM python:3.11-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/handrail \
    && /opt/handrail/bin/pip install --no-cache-dir --constraint constraints.txt ".[serve]"

FROM python:3.11-slim-bookworm
# On a GPU, Triton compiles a small launcher in C. The CPU kernels need OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 handrail \
    && install --directory --owner handrail /models
COPY --from=build /opt/handrail /opt/handrail
ENV PATH=/opt/handrail/bin:$PATH HF_HOME=/models
USER 1000
VOLUME /models
EXPOSE 8000
HEALTHCHECK --start-period=10m \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["handrail", "serve", "--host", "0.0.0.0"]
