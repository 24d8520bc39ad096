# fast-cifar10 at a fifth of the cost: a narrower network, and one local epoch. Minutes on two cores.
extends: fast-cifar10
model:
  width: 0.25
train:
  epochs: 1
