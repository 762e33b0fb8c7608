FROM python:3.12-slim AS agent
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap curl git git-lfs openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY . /tmp/source
RUN pip install --no-cache-dir /tmp/source && rm -rf /tmp/source
# Gitea's image has this user id too, which lets the set-up read the tokens that Gitea wrote.
RUN useradd --create-home --uid 1000 agent
USER agent
WORKDIR /home/agent

FROM agent AS worker
USER root
# Add the toolchains that your repositories need, under /usr or /opt, where the sandbox sees them.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends make \
    && rm -rf /var/lib/apt/lists/*
USER agent
