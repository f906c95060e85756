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
