# The paper's federation on CIFAR-10, at half width and with our recipe. About half an hour on two cores.
extends: quickstart
data:
  source: cifar10
federation:
  clients: 100
  per_round: 10
  rounds: 100
model:
  width: 0.5
  init_filters: structured
  init_scale: 0.5
  init_shift: 0.6
loss:
  prior: log-normal
  per_step: false
train:
  epochs: 2
  batch_size: 64
  balance: 0.7
  optimiser: muon
  lr: 0.05
  momentum: 0.6
  weight_decay: 0.04
  flip: true
  max_shift: 1
noise:
  strength: 0
aggregation:
  momentum: 0.5
evaluation:
  every: 10
  settle_samples: 0
