FROM python:3.12-slim

# torch.compile and Triton build their kernels with a C and C++ compiler. Signatures are ssh-keygen's.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ openssh-client && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /opt/vlaprof/
COPY src /opt/vlaprof/src
COPY profiler /opt/vlaprof/profiler
COPY servers /opt/vlaprof/servers
COPY loadgen /opt/vlaprof/loadgen
COPY protocols /opt/vlaprof/protocols
RUN pip install --no-cache-dir --constraint /opt/vlaprof/constraints.txt /opt/vlaprof \
    && useradd --create-home --uid 1000 vlaprof \
    && install --directory --owner vlaprof /records /policies

USER vlaprof
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
CMD ["vlaprof", "service", "--bind", "0.0.0.0", "--records", "/records", "--policies", "/policies"]
