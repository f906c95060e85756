global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: vlaprof
    authorization:
      credentials_file: /run/secrets/vlaprof_token
    static_configs:
      - targets: ["vlaprof:8080"]

  # List each robot's `metrics_port` and each `vlaprof host` here, such as ["arm-1:9464", "gpu-box:8000"].
  - job_name: fleet
    scrape_interval: 10s
    static_configs:
      - targets: []
