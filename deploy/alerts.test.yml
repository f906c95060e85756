rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'vlaprof_latency_p95_low_seconds{name="slower"}', values: "0.12x5"}
      - {series: 'vlaprof_previous_latency_p95_seconds{name="slower"}', values: "0.1x5"}
      - {series: 'vlaprof_latency_p95_low_seconds{name="noise"}', values: "0.108x5"}
      - {series: 'vlaprof_previous_latency_p95_seconds{name="noise"}', values: "0.1x5"}
      - {series: 'vlaprof_latency_p95_low_seconds{name="first"}', values: "9x5"}
      - {series: 'vlaprof_unmet_budgets{name="slower"}', values: "1x5"}
      - {series: 'vlaprof_unmet_budgets{name="noise"}', values: "0x5"}
      - {series: 'vlaprof_failed_checks{name="first"}', values: "1x5"}
      - {series: 'vlaprof_latency_p95_seconds{name="slower"}', values: "0.13x5"}
    alert_rule_test:
      - eval_time: 2m
        alertname: VlaprofLatencyAbsent
        exp_alerts:
          - exp_labels: {name: noise, severity: info}
            exp_annotations: {summary: The latest result of noise has no L95.}
      - eval_time: 2m
        alertname: VlaprofLatencyRegression
        exp_alerts:
          - exp_labels: {name: slower, severity: warning}
            exp_annotations: {summary: slower is slower than its previous result under the same conditions. Confirm with vlaprof compare.}
      - eval_time: 2m
        alertname: VlaprofBudgetNotMet
        exp_alerts:
          - exp_labels: {name: slower, severity: warning}
            exp_annotations: {summary: slower does not meet a budget that its run was given.}
      - eval_time: 2m
        alertname: VlaprofCheckFailed
        exp_alerts:
          - exp_labels: {name: first, severity: warning}
            exp_annotations: {summary: "A check failed for first, so a figure is withheld."}

  - interval: 1m
    input_series:
      - {series: 'vlaprof_measured_timestamp_seconds{name="old", device="A"}', values: "-700000+0x5"}
      - {series: 'vlaprof_measured_timestamp_seconds{name="old", device="B"}', values: "-700000+0x5"}
      - {series: 'vlaprof_measured_timestamp_seconds{name="new", device="B"}', values: "0x5"}
    alert_rule_test:
      - eval_time: 2m
        alertname: VlaprofResultsStale
        exp_alerts:
          - exp_labels: {device: A, severity: info}
            exp_annotations: {summary: Nothing has been measured on A for a week.}
