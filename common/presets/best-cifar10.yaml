# The paper's federation on CIFAR-10, with neurons that burst.
extends: fast-cifar10
model:
  name: allconv-bntt
  timesteps: 1
  encoding: retina
  burst: 7
  threshold: 0.25
  init_scale: 0.75
  init_shift: 0
loss:
  name: ce
train:
  epochs: 1
  steps: 8
  adam_share: 0.05
  lr: 0.07
  weight_decay: 0.03
  schedule: linear
aggregation:
  optimiser: nesterov
  momentum: 0.7
evaluation:
  every: 20
  settle_samples: 2000
