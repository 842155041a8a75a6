# An image that takes the arguments of vLLM's. docs/install.md says how to run it.

FROM debian:12 AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
WORKDIR /tenon
COPY . .
RUN make release && python3 -m venv /opt/tenon && /opt/tenon/bin/pip install --no-cache-dir dist/*.whl
# Deployments that name their own command say `vllm serve`.
RUN ln -s tenon /opt/tenon/bin/vllm

FROM debian:12-slim
# Commands written for vLLM's image mount the model cache under /root, whatever user they run as.
RUN apt-get update && apt-get install --yes --no-install-recommends python3 ca-certificates libavformat59 libswscale6 \
    && rm -rf /var/lib/apt/lists/* \
    && chmod 755 /root && install -d -m 1777 /root/.cache /root/.cache/huggingface
COPY --from=build /opt/tenon /opt/tenon
ENV PATH=/opt/tenon/bin:$PATH HOME=/root PYTHONDONTWRITEBYTECODE=1 TENON_HOST=0.0.0.0
# The NVIDIA container runtime reads these, and adds the host's driver and nvidia-smi. The wheel has the rest.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=12.2"
# Some Kubernetes services mount the driver here instead.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
# The only place that Tenon writes to, so the root can be read-only.
VOLUME /root/.cache
EXPOSE 8000
ENTRYPOINT ["tenon", "serve"]
