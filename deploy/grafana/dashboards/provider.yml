apiVersion: 1
providers:
  - name: vlaprof
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
