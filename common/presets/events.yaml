# Recordings of an event camera, such as N-MNIST. Name them in data.source. A few minutes on two cores.
extends: fast-cifar10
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
  width: 0.125
  init_filters: random
train:
  steps: 3
  batch_size: 16
  flip: false
  max_shift: 2
evaluation:
  every: 5
runtime:
  precision: mixed
