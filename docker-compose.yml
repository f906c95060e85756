# export VLAPROF_SERVICE_TOKEN=$(openssl rand -hex 24) GRAFANA_PASSWORD=$(openssl rand -hex 12)
# docker compose up
services:
  vlaprof:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    environment:
      VLAPROF_SERVICE_TOKEN: ${VLAPROF_SERVICE_TOKEN:?set it to 16 characters or more}
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - records:/records
      - ${VLAPROF_POLICIES:-./examples}:/policies:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.time=1y]
    secrets: [vlaprof_token]
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the user admin}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  vlaprof_token:
    environment: VLAPROF_SERVICE_TOKEN

volumes:
  records:
  prometheus:
  grafana:
