# minute-cifar10 at three times the width, with four local epochs. Under an hour on two cores with AMX.
extends: minute-cifar10
model:
  width: 0.75
train:
  steps: null
  epochs: 4
  lr: 0.07
  weight_decay: 0.03
  max_shift: 2
evaluation:
  every: 20
  settle_samples: 2000
