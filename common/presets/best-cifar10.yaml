# The most accurate on CIFAR-10: minute-cifar10, wider and with more steps. Half an hour or more on one core.
extends: minute-cifar10
model:
  width: 1
train:
  steps: 14
  lr: 0.05
  weight_decay: 0.04
  max_shift: 3
  mask: 0.4
evaluation:
  every: 20
