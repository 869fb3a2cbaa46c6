# docker build -t gpuforest .                         the CUDA image; --build-arg CUDA=12 for drivers before 580
# docker build -t gpuforest:cpu --target cpu .        the CPU image

FROM python:3.14-slim AS base
# Compiled kernels go to /cache, which any user can write, so that `docker run --user` works too.
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
RUN useradd --uid 1000 --no-create-home --home-dir /cache forest && install -d -m 1777 /cache /data
WORKDIR /data
ENTRYPOINT ["gpuforest"]
CMD ["--help"]

FROM base AS cpu
RUN --mount=target=/src,rw HOME=/tmp pip install "/src[onnx,treelite]"
USER 1000

# The extras bring NVIDIA's compiler and runtime as wheels; the container toolkit adds the host's driver.
FROM base AS cuda
ARG CUDA=13
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=target=/src,rw HOME=/tmp pip install "/src[cuda${CUDA},onnx,treelite]"
USER 1000
