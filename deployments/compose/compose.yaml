# `python3 configure.py` writes the .env that this file reads. See README.md.
name: gitea-agent

x-agent: &agent
  build:
    context: ../..
    dockerfile: deployments/compose/Dockerfile
    target: agent
  init: true
  restart: unless-stopped
  volumes: [&options "./agent.toml:/etc/gitea-agent.toml:ro"]

x-agent-variables: &agent-variables
  GITEA_AGENT_CONFIG_FILE: /etc/gitea-agent.toml
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run configure.py}
  PREFECT_UI_URL: ${PREFECT_URL:-http://localhost:4200}/v2
  DO_NOT_TRACK: "1"

# Only these one-off services see the tokens and the model's key. The others read the saved blocks.
x-connect: &connect
  <<: *agent
  restart: "no"
  volumes: [*options, "gitea-config:/etc/gitea:ro"]
  environment:
    <<: *agent-variables
    TOKENS: /etc/gitea/tokens
    ORGANIZATION: ${ORGANIZATION:-team}
    GITEA_URL: http://gitea:3000
    GITEA_ACCESS_TOKEN: ${BOT_TOKEN:-}
    GITEA_WEBHOOK_SECRET: ${WEBHOOK_SECRET:?run configure.py}
    OPENAI_BASE_URL: ${MODEL_URL:-}
    OPENAI_MODEL: ${MODEL:?run configure.py}
    OPENAI_API_KEY: ${MODEL_KEY:-}

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    networks: [database]
    environment:
      POSTGRES_USER: ${DB_USER:-gitea}
      POSTGRES_PASSWORD: ${DB_PASSWORD:?run configure.py}
      POSTGRES_DB: postgres
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./scripts/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      # Over TCP, because the server that runs databases.sql listens only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -d, postgres, -U, "${DB_USER:-gitea}"]
      interval: 5s
      start_period: 1m

  gitea:
    image: gitea/gitea:${GITEA_VERSION:-28.4.0}-rootless
    command: [sh, /scripts/start-gitea.sh]
    restart: unless-stopped
    networks: [default, database]
    ports: ["${SSH_PORT:-2222}:2222"]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      TOKENS: /etc/gitea/tokens
      ADMIN_NAME: ${ADMIN_NAME:?run configure.py}
      ADMIN_EMAIL: ${ADMIN_EMAIL:?run configure.py}
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run configure.py}
      BOT_NAME: ${BOT_NAME:-agent}
      BOT_TOKEN: ${BOT_TOKEN:-}
      GITEA__database__DB_TYPE: postgres
      GITEA__database__HOST: postgres:5432
      GITEA__database__NAME: gitea
      GITEA__database__USER: ${DB_USER:-gitea}
      GITEA__database__PASSWD: ${DB_PASSWORD}
      GITEA__server__ROOT_URL: ${ROOT_URL:-http://${SERVER_NAME:-localhost}:${HTTP_PORT:-80}/}
      GITEA__server__SSH_DOMAIN: ${SERVER_NAME:-localhost}
      GITEA__server__SSH_PORT: ${SSH_PORT:-2222}
      GITEA__server__SSH_LISTEN_PORT: "2222"
      GITEA__security__INSTALL_LOCK: "true"
      GITEA__security__SECRET_KEY: ${SECRET_KEY:?run configure.py}
      GITEA__service__DISABLE_REGISTRATION: "true"
      # Gitea calls a private host only if its IP address is listed. Its name is not enough.
      GITEA__security__ALLOWED_HOST_LIST: &receiver-address ${NETWORK:-172.30.87}.250
      GITEA__security__EGRESS_MODE: lax
      # Empties the older key, which would win if an earlier start left it in app.ini.
      GITEA__webhook__ALLOWED_HOST_LIST: ""
    volumes:
      - gitea-data:/var/lib/gitea
      - gitea-config:/etc/gitea
      - ./scripts:/scripts:ro
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:3000/api/healthz"]
      interval: 5s
      start_period: 3m

  nginx:
    image: nginx:stable-alpine
    restart: unless-stopped
    ports: ["${HTTP_PORT:-80}:80"]
    depends_on:
      # nginx looks up Gitea's address once, and a new container may get another.
      gitea: {condition: service_healthy, restart: true}
    environment:
      LISTEN: "80"
      SERVER_NAME: ${SERVER_NAME:-localhost}
      UPSTREAM: gitea:3000
    volumes:
      - ./nginx.conf.template:/etc/nginx/templates/default.conf.template:ro

  backup:
    image: postgres:17-alpine
    entrypoint: [sh]
    command: [/scripts/schedule.sh]
    init: true
    restart: unless-stopped
    networks: [database]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      PGHOST: postgres
      PGUSER: ${DB_USER:-gitea}
      PGPASSWORD: ${DB_PASSWORD}
      BACKUP_SCHEDULE: ${BACKUP_SCHEDULE:-0 3 * * *}
      BACKUP_KEEP: ${BACKUP_KEEP:-14}
      BACKUPS: /backups
      STATE: /state
    volumes:
      - gitea-data:/state/data
      - gitea-config:/state/config
      - ./backups:/backups
      - ./scripts:/scripts:ro

  prefect:
    <<: *agent
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    networks: [default, database]
    ports: ["${PREFECT_LISTEN:-127.0.0.1:4200}:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_API_URL: ${PREFECT_URL:-http://localhost:4200}/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/ui
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: ${DB_USER:-gitea}
      PREFECT_SERVER_DATABASE_PASSWORD: ${DB_PASSWORD}
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:4200/api/health"]
      interval: 5s
      start_period: 3m

  deploy:
    <<: *connect
    command: [python, -m, prefect_gitea.deployments.compose.connect, deploy, agents]
    depends_on:
      gitea: {condition: service_healthy}
      prefect: {condition: service_healthy}

  worker:
    <<: *agent
    build:
      context: ../..
      dockerfile: deployments/compose/Dockerfile
      target: worker
    command: [prefect, worker, start, --pool, agents]
    # bubblewrap needs these to make its namespaces and to mount /proc.
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
    environment: *agent-variables
    depends_on:
      deploy: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -m, prefect_gitea.deployments.compose.health]
      interval: 30s
      retries: 1

  receiver:
    <<: *agent
    command: [gitea-agent, serve, --host, 0.0.0.0, --port, "8080", --pool, agents]
    networks:
      default: {ipv4_address: *receiver-address}
    environment:
      <<: *agent-variables
      GITEA_WEBHOOK_SECRET: ${WEBHOOK_SECRET}
    depends_on:
      deploy: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/health"]
      interval: 5s
      start_period: 1m

  webhook:
    <<: *connect
    command:
      [python, -m, prefect_gitea.deployments.compose.connect, webhook, "http://receiver:8080/webhook"]
    depends_on:
      receiver: {condition: service_healthy}

networks:
  default:
    ipam: {config: [subnet: "${NETWORK:-172.30.87}.0/24"]}
  database: {internal: true}

volumes:
  postgres:
  gitea-data:
  gitea-config:
