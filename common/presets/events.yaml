# Recordings of an event camera, such as N-MNIST. Name them in data.source. A few minutes on two cores.
extends: quickstart
data:
  source: your-own-data
  kind: events
partition:
  follow_owners: true
  alpha: 1
  min_samples: 2
federation:
  clients: 10
  per_round: 5
  rounds: 100
model:
  init_scale: 0.5
  init_shift: 0.6
loss:
  prior: log-normal
  per_step: false
train:
  epochs: 2
  steps: 3
  batch_size: 16
  balance: 0.7
  optimiser: muon
  lr: 0.05
  momentum: 0.6
  weight_decay: 0.04
  max_shift: 2
noise:
  strength: 0
aggregation:
  momentum: 0.5
evaluation:
  every: 5
  settle_samples: 0
runtime:
  precision: mixed
