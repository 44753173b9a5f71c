# The three secrets have no defaults. Make them once, then start everything:
#   (umask 077; for name in FACTORLINE_ADMIN_TOKEN POSTGRES_PASSWORD REDIS_PASSWORD; do
#     echo "$name=$(openssl rand -hex 32)"; done > .env)
#   docker compose up --build --detach
name: factorline

x-shared: &shared
  FACTORLINE_DATABASE_URL: postgresql://factorline:${POSTGRES_PASSWORD:?see the top of docker-compose.yml}@postgres/factorline
  FACTORLINE_REDIS_URL: redis://:${REDIS_PASSWORD:?see the top of docker-compose.yml}@redis
  FACTORLINE_STORAGE: /srv/factorline

# Docker's default driver keeps every line for ever. This one rotates.
x-logging: &logging {driver: local}

x-factorline: &factorline
  init: true
  logging: *logging
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *shared
  volumes:
    - storage:/srv/factorline
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *factorline
  command: [worker]
  healthcheck: {disable: true}
  cpu_shares: 256 # When cores are short, the API gets four times as much.

services:
  api:
    <<: *factorline
    build: {context: ., target: serving}
    command: [serve, --host, 0.0.0.0, --workers, "${FACTORLINE_WORKERS:-2}"]
    environment:
      <<: *shared
      FACTORLINE_ADMIN_TOKEN: ${FACTORLINE_ADMIN_TOKEN:?see the top of docker-compose.yml}
    ports:
      - "${FACTORLINE_LISTEN:-127.0.0.1:8000}:8000"

  worker:
    <<: *worker
    build: {context: ., target: trainer}

  # docker compose --profile gpu up --build --detach --scale worker=0
  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build: {context: ., target: gpu}
    shm_size: 1gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}

  postgres:
    image: postgres:17
    logging: *logging
    restart: unless-stopped
    environment:
      POSTGRES_USER: factorline
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of docker-compose.yml}
    volumes:
      - records:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, factorline]
      interval: 5s
      retries: 12

  # It holds nothing that the records lack, so it saves nothing.
  redis:
    image: redis:8
    logging: *logging
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?see the top of docker-compose.yml}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see the top of docker-compose.yml}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      retries: 12

volumes:
  records:
  storage:
