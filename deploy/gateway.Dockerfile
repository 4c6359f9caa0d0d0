# From the repository's root: docker build --file deploy/gateway.Dockerfile --tag callgate .
# Any image with Python 3.11 or later and glibc serves as the base.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
# The dependencies first, so that a change of code reuses this layer.
COPY requirements.txt requirements-dev.txt ./
RUN python3 -m venv /opt/callgate \
    && /opt/callgate/bin/pip install --no-cache-dir --requirement requirements.txt
COPY . .
# Only the development list pins what the extras need.
RUN /opt/callgate/bin/pip install --no-cache-dir --constraint requirements-dev.txt \
        '.[kubernetes,postgres]' \
    && /opt/callgate/bin/python -I -c "import asyncio, os, shutil; \
from gateway.policy.opa.programs import pinned_program; \
shutil.move(asyncio.run(pinned_program('opa')), '/opt/callgate/bin/opa'); os._exit(0)"

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/callgate /opt/callgate
RUN echo 'callgate:x:10001:10001::/tmp:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'callgate:x:10001:' >>/etc/group \
    && install --directory --owner 10001 --group 10001 /var/lib/callgate
ENV PATH=/opt/callgate/bin:$PATH HOME=/tmp CALLGATE_STATE_DIR=/var/lib/callgate/state
# Every command finds callgate.toml here.
WORKDIR /etc/callgate
USER 10001:10001
EXPOSE 8750
ENTRYPOINT ["callgate"]
CMD ["serve", "--host=0.0.0.0"]
