policy: demo
protocol: robotwin
requests: 200
max_p95_ms: 50
matrix:
  steps: [1, 4, 10]
