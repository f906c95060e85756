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
