# An image that takes the arguments of vLLM's. docs/install.md says how to run it.

FROM debian:12 AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /tenon
COPY . .
RUN make wheel && python3 -m venv /opt/tenon && /opt/tenon/bin/pip install --no-cache-dir dist/*.whl

FROM debian:12-slim
# Commands written for vLLM's image mount the model cache under /root, whatever user they run as.
RUN apt-get update && apt-get install --yes --no-install-recommends python3 ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && chmod 755 /root && install -d -m 1777 /root/.cache /root/.cache/huggingface
COPY --from=build /opt/tenon /opt/tenon
ENV PATH=/opt/tenon/bin:$PATH HOME=/root PYTHONDONTWRITEBYTECODE=1 TENON_HOST=0.0.0.0
# The only place that Tenon writes to, so the root can be read-only.
VOLUME /root/.cache
EXPOSE 8000
ENTRYPOINT ["tenon", "serve"]
