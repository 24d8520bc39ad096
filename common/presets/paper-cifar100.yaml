# The SDFIL paper's settings on CIFAR-100. About 100 core-hours on a slow CPU.
extends: paper-cifar10
data:
  source: cifar100
