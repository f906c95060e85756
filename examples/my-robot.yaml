name: my-robot
cameras:
  head: {height: 480, width: 640}
  wrist: {height: 224, width: 224}
state_dim: 14
instruction: put the cup on the plate
prediction_horizon: 50
execution_horizon: 25
control_hz: 50
