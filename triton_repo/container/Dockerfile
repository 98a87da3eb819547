# Triton 2.71, with Python 3.12 and ONNX Runtime 1.27. The model repository is mounted at /models.
FROM nvcr.io/nvidia/tritonserver:26.07-py3

# hnswlib compiles from source, and would otherwise use instructions that only the building CPU has.
COPY requirements.txt /tmp/requirements.txt
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev \
    && HNSWLIB_NO_NATIVE=1 PIP_BREAK_SYSTEM_PACKAGES=1 \
        python3 -m pip install --no-cache-dir --requirement /tmp/requirements.txt \
    && rm -rf /var/lib/apt/lists/*

# The compiled kernels lie in the folder that compose keeps. Each step is a process with one thread.
ENV NUMBA_CACHE_DIR=/root/.cache/polyrec/numba OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# TF32 would move scores by more than the tolerance that export has checked.
ENV NVIDIA_TF32_OVERRIDE=0

EXPOSE 8000 8001 8002
# Triton serves a copy. The steps open some files late, and an export may have replaced those in /models by then.
CMD rm -rf /tmp/served \
    && cp -R /models /tmp/served \
    && exec tritonserver --model-repository=/tmp/served --disable-auto-complete-config
