# The gateway, OPA and PostgreSQL on one Linux machine. See docs/compose.md.
name: callgate

x-hardened: &hardened
  restart: unless-stopped
  security_opt: [no-new-privileges:true]
  logging: {driver: local}

services:
  gateway:
    <<: *hardened
    image: ${GATEWAY_IMAGE:-callgate:local}
    build:
      context: .
      dockerfile: deploy/gateway.Dockerfile
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.11-slim-bookworm}
    command: [serve, --host=0.0.0.0, --config=/etc/callgate/callgate.toml]
    # Fixed, so that a recreated container is the same replica and recognises its warm sandboxes.
    hostname: gateway
    # Runs as root: the Docker socket belongs to root, and workspaces to the sandboxes' users.
    user: "0:0"
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    read_only: true
    init: true
    tmpfs: [/tmp]
    environment:
      CALLGATE_DATABASE_URL: postgresql://callgate@postgres/callgate
      # Kept out of the URL, so that the password may contain any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/compose.md shows}
      CALLGATE_OPA__URL: http://opa:8181
      CALLGATE_OPA__TOKEN: ${OPA_TOKEN:?set it in .env, as docs/compose.md shows}
      CALLGATE_PUBLIC_URL: ${PUBLIC_URL:-http://127.0.0.1:${GATEWAY_PORT:-8750}}
      CALLGATE_SANDBOX__IMAGE: ${SANDBOX_IMAGE:-}
      CALLGATE_SANDBOX__DATA_DIR: ${SANDBOX_DATA_DIR:-/var/lib/callgate-sandboxes}
    ports:
      - ${GATEWAY_ADDRESS:-127.0.0.1}:${GATEWAY_PORT:-8750}:8750
    networks: [default, database, policy]
    volumes:
      - state:/var/lib/callgate
      # Mount the folder, since a single-file mount goes stale when an editor replaces the file.
      - ${CONFIG_DIR:-./deploy/config}:/etc/callgate:ro
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # At the same path as on the host, so that sandboxes can mount their copies and homes from it.
      - ${SANDBOX_DATA_DIR:-/var/lib/callgate-sandboxes}:${SANDBOX_DATA_DIR:-/var/lib/callgate-sandboxes}
    depends_on:
      opa: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python3
        - -Ic
        - >-
          import http.client as h; c = h.HTTPConnection("127.0.0.1", 8750);
          c.request("GET", "/readyz"); r = c.getresponse(); print(r.read()); exit(r.status != 200)
      interval: 5s
      timeout: 10s
      # The first start builds the sandbox image.
      start_period: 10m
    # Must be longer than calls.drain_s, the time that running calls get to finish.
    stop_grace_period: 60s

  opa:
    <<: *hardened
    image: ${OPA_IMAGE:-openpolicyagent/opa:1.17.0-static}
    command:
      - run
      - --server
      - --addr=0.0.0.0:8181
      - --authentication=token
      - --authorization=basic
      - --skip-version-check
      - --log-level=error
      - /etc/opa/authz.rego
    cap_drop: [ALL]
    read_only: true
    environment:
      GATEWAY_TOKEN: ${OPA_TOKEN:?set it in .env, as docs/compose.md shows}
    networks: [policy]
    volumes:
      - ./deploy/opa/authz.rego:/etc/opa/authz.rego:ro
    healthcheck:
      # The image has no shell and no curl.
      test:
        - CMD
        - /opa
        - eval
        - --fail
        - 'http.send({"method": "GET", "url": "http://127.0.0.1:8181/health"}).status_code = 200'
      interval: 5s
      timeout: 10s
      start_period: 1m

  postgres:
    <<: *hardened
    image: ${POSTGRES_IMAGE:-postgres:17-bookworm}
    environment:
      POSTGRES_USER: callgate
      POSTGRES_DB: callgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/compose.md shows}
    networks: [database]
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Check over TCP: during setup the image runs a temporary server on its Unix socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=callgate]
      interval: 5s
      timeout: 10s
      start_period: 2m

networks:
  database: {internal: true}
  policy: {internal: true}

volumes:
  database:
  state:
