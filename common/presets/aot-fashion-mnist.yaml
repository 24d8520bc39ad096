# A calibrated model from 100 skewed clients, on all of Fashion-MNIST. About 45 minutes on one slow core.
extends: aot-quickstart
data:
  source: fashion-mnist
  validation: 0.04
federation:
  clients: 100
  per_round: 10
  rounds: 200
model:
  width: 0.25
train:
  batch_size: 64
  lr: 2e-3
aggregation:
  momentum: 0.7
evaluation:
  every: 20
  temperature: true
  shift_samples: 500
