groups:
  - name: vlaprof
    rules:
      # 5% of tolerance, and 6% for the difference between launches.
      - alert: VlaprofLatencyRegression
        expr: vlaprof_latency_p95_low_seconds / vlaprof_previous_latency_p95_seconds > 1.05 * 1.06
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is slower than its previous result under the same conditions. Confirm with vlaprof compare."

      - alert: VlaprofBudgetNotMet
        expr: vlaprof_unmet_budgets > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} does not meet a budget that its run was given."

      - alert: VlaprofCheckFailed
        expr: vlaprof_failed_checks > 0
        labels:
          severity: warning
        annotations:
          summary: "A check failed for {{ $labels.name }}, so a figure is withheld."

      # A client that blocks seldom keeps up, so that alone is no alarm. Make it a budget with --must-keep-up.
      - alert: VlaprofDoesNotKeepUp
        expr: vlaprof_keeps_up_asynchronous == 0 unless vlaprof_keeps_up_blocking == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} does not keep up with its robot's control rate."

      # A run of under 200 requests has no L95, and would otherwise clear the regression alert in silence.
      - alert: VlaprofLatencyAbsent
        expr: vlaprof_previous_latency_p95_seconds unless vlaprof_latency_p95_seconds
        labels:
          severity: info
        annotations:
          summary: "The latest result of {{ $labels.name }} has no L95."

      # By device, since the series of an old checkpoint is old for good.
      - alert: VlaprofResultsStale
        expr: time() - max by (device) (vlaprof_measured_timestamp_seconds) > 7 * 86400
        labels:
          severity: info
        annotations:
          summary: "Nothing has been measured on {{ $labels.device }} for a week."

  - name: vlaprof-fleet
    rules:
      - alert: VlaprofLateTicks
        expr: rate(vlaprof_loop_late_ticks_total[5m]) / rate(vlaprof_loop_ticks_total[5m]) > 0.01
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the ticks of {{ $labels.name }} on {{ $labels.instance }} are late."

      - alert: VlaprofStarvedTicks
        expr: rate(vlaprof_loop_starved_ticks_total[5m]) / rate(vlaprof_loop_ticks_total[5m]) > 0.01
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Over 1% of the ticks of {{ $labels.name }} on {{ $labels.instance }} have no action left."

      - alert: VlaprofLoopStalled
        expr: vlaprof_loop_stall_seconds > 5
        labels:
          severity: warning
        annotations:
          summary: "The loop {{ $labels.name }} on {{ $labels.instance }} has stopped in the middle of a tick."

      # A p95 of a few requests is only the slowest of them, such as the first after a start.
      - alert: VlaprofLiveLatencyHigh
        expr: >-
          histogram_quantile(0.95, sum by (job, instance, le) (rate(vlaprof_server_request_seconds_bucket[5m])))
          > on (job, instance) 1.5 * vlaprof_server_baseline_p95_seconds
          and on (job, instance) increase(vlaprof_server_request_seconds_count[5m]) >= 40
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The live p95 of {{ $labels.instance }} is over 1.5 times the L95 that was measured."
