# The most accurate on CIFAR-10: minute-cifar10, wider and with more steps. Under half an hour on one core.
extends: minute-cifar10
model:
  width: 0.75
train:
  steps: 16
  lr: 0.05
  weight_decay: 0.04
  max_shift: 3
  mask: 0.4
evaluation:
  every: 20
