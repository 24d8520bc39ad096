# The AOT-SNN paper's settings on CIFAR-100, centralised: a round is an epoch. It needs a GPU.
extends: aot-cifar10
data:
  source: cifar100
train:
  batch_size: 15
