# fast-cifar10 at half the width, and with four steps a round. Minutes on one core.
extends: fast-cifar10
model:
  width: 0.25
train:
  steps: 4
