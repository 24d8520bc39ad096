# The AOT-SNN paper's settings on CIFAR-10, centralised: a round is an epoch. It needs a GPU.
extends: aot-mnist
data:
  source: cifar10
federation:
  rounds: 300
model:
  name: plif-cifar
train:
  batch_size: 60
