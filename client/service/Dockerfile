# The HTTP service, without torch or a GPU. From the checkout: docker build --file client/service/Dockerfile .
FROM python:3.12 AS build
COPY pyproject.toml README.md /source/
COPY client /source/client
COPY polyrec_launch /source/polyrec_launch
COPY retrieval /source/retrieval
# hnswlib compiles from source, and would otherwise use instructions that only the building CPU has.
RUN python -m venv /opt/polyrec \
    && sed --in-place 's/onnxruntime-gpu/onnxruntime/' /source/pyproject.toml \
    && HNSWLIB_NO_NATIVE=1 /opt/polyrec/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/polyrec /opt/polyrec
RUN useradd --create-home polyrec && install --directory --owner polyrec /home/polyrec/.cache
USER polyrec
ENV PATH=/opt/polyrec/bin:$PATH NUMBA_CACHE_DIR=/home/polyrec/.cache/numba
EXPOSE 8080
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
ENTRYPOINT ["retrieval-client", "serve", "--host", "0.0.0.0"]
