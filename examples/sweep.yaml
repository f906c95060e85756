policy: demo
protocol: robotwin
requests: 200
max_p95_ms: 25
matrix:
  steps: [1, 4, 10]
