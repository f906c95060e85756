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

  - interval: 1m
    input_series:
      - {series: 'vlaprof_keeps_up_blocking{name="slow"}', values: "0x15"}
      - {series: 'vlaprof_keeps_up_asynchronous{name="slow"}', values: "0x15"}
      - {series: 'vlaprof_keeps_up_blocking{name="chunked"}', values: "0x15"}
      - {series: 'vlaprof_keeps_up_asynchronous{name="chunked"}', values: "1x15"}
      - {series: 'vlaprof_keeps_up_blocking{name="quick"}', values: "1x15"}
      - {series: 'vlaprof_keeps_up_asynchronous{name="quick"}', values: "0x15"}
      - {series: 'vlaprof_loop_ticks_total{name="arm", instance="stutters"}', values: "0+1800x15"}
      - {series: 'vlaprof_loop_late_ticks_total{name="arm", instance="stutters"}', values: "0+90x15"}
      - {series: 'vlaprof_loop_starved_ticks_total{name="arm", instance="stutters"}', values: "0+0x15"}
      - {series: 'vlaprof_loop_ticks_total{name="arm", instance="starves"}', values: "0+1800x15"}
      - {series: 'vlaprof_loop_late_ticks_total{name="arm", instance="starves"}', values: "0+2x15"}
      - {series: 'vlaprof_loop_starved_ticks_total{name="arm", instance="starves"}', values: "0+90x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="slow", le="0.1"}', values: "0+0x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="slow", le="0.2"}', values: "0+60x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="slow", le="+Inf"}', values: "0+60x15"}
      - {series: 'vlaprof_server_request_seconds_count{job="f", instance="slow"}', values: "0+60x15"}
      - {series: 'vlaprof_server_baseline_p95_seconds{job="f", instance="slow"}', values: "0.1x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="fine", le="0.1"}', values: "0+60x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="fine", le="0.2"}', values: "0+60x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="fine", le="+Inf"}', values: "0+60x15"}
      - {series: 'vlaprof_server_request_seconds_count{job="f", instance="fine"}', values: "0+60x15"}
      - {series: 'vlaprof_server_baseline_p95_seconds{job="f", instance="fine"}', values: "0.1x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="idle", le="0.1"}', values: "0+0x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="idle", le="0.2"}', values: "0+1x15"}
      - {series: 'vlaprof_server_request_seconds_bucket{job="f", instance="idle", le="+Inf"}', values: "0+1x15"}
      - {series: 'vlaprof_server_request_seconds_count{job="f", instance="idle"}', values: "0+1x15"}
      - {series: 'vlaprof_server_baseline_p95_seconds{job="f", instance="idle"}', values: "0.1x15"}
    alert_rule_test:
      - eval_time: 10m
        alertname: VlaprofDoesNotKeepUp
        exp_alerts:
          - exp_labels: {name: slow, severity: warning}
            exp_annotations: {summary: "slow does not keep up with its robot's control rate."}
      - eval_time: 10m
        alertname: VlaprofLateTicks
        exp_alerts:
          - exp_labels: {name: arm, instance: stutters, severity: warning}
            exp_annotations: {summary: "Over 1% of the ticks of arm on stutters are late."}
      - eval_time: 10m
        alertname: VlaprofStarvedTicks
        exp_alerts:
          - exp_labels: {name: arm, instance: starves, severity: warning}
            exp_annotations: {summary: "Over 1% of the ticks of arm on starves have no action left."}
      - eval_time: 10m
        alertname: VlaprofLiveLatencyHigh
        exp_alerts:
          - exp_labels: {job: f, instance: slow, severity: warning}
            exp_annotations: {summary: "The live p95 of slow is over 1.5 times the L95 that was measured."}

  - interval: 1m
    input_series:
      - {series: 'vlaprof_loop_stall_seconds{name="arm", instance="hangs"}', values: "0 30"}
      - {series: 'vlaprof_loop_stall_seconds{name="arm", instance="stutters"}', values: "0 0.2"}
    alert_rule_test:
      - eval_time: 1m
        alertname: VlaprofLoopStalled
        exp_alerts:
          - exp_labels: {name: arm, instance: hangs, severity: warning}
            exp_annotations: {summary: The loop arm on hangs has stopped in the middle of a tick.}
