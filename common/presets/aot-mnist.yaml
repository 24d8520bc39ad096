# The AOT-SNN paper's settings on MNIST, centralised: a round is an epoch.
extends: null
data:
  source: mnist
partition:
  scheme: iid
federation:
  centralised: true
  clients: 1
  per_round: 1
  rounds: 200
model:
  name: plif-mnist
  timesteps: 8
  encoding: direct
  surrogate_height: 1
  init_gain: 1
  dropout: 0.5
loss:
  name: aot
train:
  epochs: 1
  batch_size: 150
  optimiser: adam
  lr: 1e-3
  weight_decay: 0
  schedule: cosine
  cosine_rounds: 64
evaluation:
  shift_samples: 1000
