# The whole stack on one machine.
#
#   docker compose up -d                   watches the replay engine; needs no GPU
#   docker compose --profile gpu up -d     also runs vLLM with EAGLE-3, and watches that
#
# Grafana is then at http://127.0.0.1:3000, and Specwatch's own pages at http://127.0.0.1:8102.
# The `gpu` profile needs the NVIDIA Container Toolkit, downloads about 16 GiB of weights, and
# serves at http://127.0.0.1:8001/v1. For another model, use the command of `serve --dry-run`.
# Nobody is notified until compose/specwatch.yaml names a receiver. Mount its secret file into the
# `alertmanager` service. The replay engine's steps and price are made up, and so is its payoff.
#
# The first start makes the passwords. Reading needs none, which is why every port is on loopback.
#
#   docker compose exec grafana cat /secrets/admin_password     for Grafana's user `admin`
#   docker compose exec monitor specwatch audit ack ID --monitor 127.0.0.1:8102
#   docker compose down                                         keeps the data, unless you add -v
name: specwatch

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging: {driver: local}

x-specwatch: &specwatch
  <<: *confined
  build: {context: ., target: specwatch}
  user: "10001:10001"
  init: true
  read_only: true
  tmpfs: [/tmp]

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 30s

x-collector: &collector
  <<: *specwatch
  environment:
    SPECWATCH_CONFIG: /etc/specwatch/specwatch.yaml
    SPECWATCH_INGEST_TOKEN_FILE: /secrets/ingest_token
    SPECWATCH_ADMIN_TOKEN_FILE: /secrets/admin_token
  depends_on:
    monitor: {condition: service_healthy}
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8101/healthz')"]

services:
  # These two run to their end at each start.
  secrets:
    <<: *specwatch
    restart: "no"
    entrypoint: [python, /issue_secrets.py]
    command: [/issued]
    volumes:
      - ./compose/issue_secrets.py:/issue_secrets.py:ro
      - collector-secrets:/issued/collector
      - grafana-secrets:/issued/grafana
      - monitor-secrets:/issued/monitor
      - postgres-secrets:/issued/postgres

  generate:
    <<: *specwatch
    restart: "no"
    command: [generate, --config=/etc/specwatch/specwatch.yaml, --out=/generated]
    volumes:
      - ./compose/specwatch.yaml:/etc/specwatch/specwatch.yaml:ro
      - generated:/generated

  postgres:
    <<: *confined
    image: postgres:17.6-alpine
    user: postgres
    environment:
      POSTGRES_PASSWORD_FILE: /secrets/superuser_password
    volumes:
      - ./compose/postgres.sql:/docker-entrypoint-initdb.d/specwatch.sql:ro
      - postgres-secrets:/secrets:ro
      - postgres:/var/lib/postgresql/data
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1]

  monitor:
    <<: *specwatch
    command:
      - monitor
      - --admin=0.0.0.0:8102
      - --db=postgresql://specwatch@postgres:5432/specwatch
      - --allow-open-admin # reading needs no token, as in Prometheus; changing anything does
    environment:
      PGPASSFILE: /secrets/pgpass
      SPECWATCH_CONFIG: /etc/specwatch/specwatch.yaml
      SPECWATCH_INGEST_TOKEN_FILE: /secrets/ingest_token
      SPECWATCH_ADMIN_TOKEN_FILE: /secrets/admin_token
    volumes:
      - ./compose/specwatch.yaml:/etc/specwatch/specwatch.yaml:ro
      - ./compose/replay-curve.json:/etc/specwatch/replay-curve.json:ro
      - monitor-secrets:/secrets:ro
    ports: ["127.0.0.1:8102:8102"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8102/readyz')"]

  collector:
    <<: *collector
    command:
      - collect
      - --upstream=http://engine:8000
      - --tap=/run/specwatch/tap.sock
      - --admin=0.0.0.0:8101
      - --monitor=http://monitor:8102
      - --deployment=replay
      - --replica=replay-0
    volumes:
      - ./compose/specwatch.yaml:/etc/specwatch/specwatch.yaml:ro
      - collector-secrets:/secrets:ro
      - spool:/var/lib/specwatch
      - tap:/run/specwatch

  # No model runs: it replays acceptance that was recorded on a real vLLM.
  engine:
    <<: *specwatch
    entrypoint: [python, -m, specwatch.serving.replay]
    command: [--listen=0.0.0.0:8000, --tap=/run/specwatch/tap.sock]
    volumes: ["tap:/run/specwatch"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]

  traffic:
    <<: *specwatch
    entrypoint: [python, -m, specwatch.serving.replay.traffic]
    command: ["http://engine:8000", --rate=20]
    depends_on:
      collector: {condition: service_healthy}
      engine: {condition: service_healthy}

  alertmanager:
    <<: *confined
    image: prom/alertmanager:v0.33.1
    user: nobody
    command:
      - --config.file=/generated/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - generated:/generated:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    depends_on:
      generate: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.3
    user: nobody
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=35d # an error budget looks back 30
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://127.0.0.1:9090
      - --enable-feature=exemplar-storage
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - generated:/generated:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      generate: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *confined
    image: grafana/grafana:13.2.3
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/admin_password
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /generated/dashboards/specwatch-overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./compose/grafana/datasources.yml:/etc/grafana/provisioning/datasources/specwatch.yml:ro
      - ./compose/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/specwatch.yml:ro
      - generated:/generated:ro
      - grafana-secrets:/secrets:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      generate: {condition: service_completed_successfully}
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  # The profile qwen3-8b, as `specwatch serve qwen3-8b --dry-run` prints it.
  vllm:
    <<: *confined
    profiles: [gpu]
    build: {context: ., target: vllm}
    user: "10001:10001"
    entrypoint: [vllm, serve]
    command:
      - Qwen/Qwen3-8B
      - --speculative-config
      - '{"method": "eagle3", "model": "RedHatAI/Qwen3-8B-speculator.eagle3", "num_speculative_tokens": 3}'
      - --max-model-len
      - "16384"
      - --gpu-memory-utilization
      - "0.9"
      - --served-model-name
      - qwen3-8b
      - --host
      - 0.0.0.0
      - --port
      - "8001"
      - --tensor-parallel-size
      - "1"
    environment:
      SPECWATCH_TAP: /run/specwatch/tap.sock
      VLLM_NO_USAGE_STATS: "1"
      HF_TOKEN: # passed on if you have set it
    shm_size: 8gb
    volumes:
      - models:/home/specwatch/.cache
      - vllm-tap:/run/specwatch
    ports: ["127.0.0.1:8001:8001"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    healthcheck:
      <<: *health
      start_period: 30m # the first start downloads the weights
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8001/health')"]

  vllm-collector:
    <<: *collector
    profiles: [gpu]
    command:
      - collect
      - --upstream=http://vllm:8001
      - --tap=/run/specwatch/tap.sock
      - --admin=0.0.0.0:8101
      - --monitor=http://monitor:8102
      - --deployment=qwen3-8b
      - --replica=vllm-0
    volumes:
      - ./compose/specwatch.yaml:/etc/specwatch/specwatch.yaml:ro
      - collector-secrets:/secrets:ro
      - vllm-spool:/var/lib/specwatch
      - vllm-tap:/run/specwatch

volumes:
  alertmanager:
  collector-secrets:
  generated:
  grafana:
  grafana-secrets:
  models:
  monitor-secrets:
  postgres:
  postgres-secrets:
  prometheus:
  spool:
  tap:
  vllm-spool:
  vllm-tap:
