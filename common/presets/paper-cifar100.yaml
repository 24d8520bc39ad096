# The SDFIL paper's settings on CIFAR-100. About 70 core-hours on a CPU.
extends: paper-cifar10
data:
  source: cifar100
