# An image in which an agent runs its commands through pysbx. docs/security.md has more.
#
#   make wheel && docker build -f examples/Dockerfile -t agent dist
#   docker run --rm -v "$PWD:/work" -u "$(id -u)" agent pysbx run -- python3 -m unittest
ARG BASE=python:3.13-slim
FROM $BASE

# pysbx lies outside the workspace, where no command can change it.
COPY *.whl /tmp/wheels/
RUN python3 -m venv /opt/pysbx \
    && /opt/pysbx/bin/pip install --no-cache-dir /tmp/wheels/pysbx-*_"$(uname -m)".whl \
    && ln -s /opt/pysbx/bin/pysbx /usr/local/bin/pysbx \
    && rm -r /tmp/wheels \
    && install -d -m 1777 /home/agent /work

# The home folder holds pysbx's store, so any user must be able to write it.
# Drop the second variable if the container gets pysbx's seccomp profile.
ENV HOME=/home/agent PYSBX_PROFILE=container
USER 1000
WORKDIR /work
CMD ["pysbx", "explain"]
