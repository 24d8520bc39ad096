# Table 2 of the SDFIL paper: noisy updates on CIFAR-10.
extends: paper-cifar10
published: 2
seeds: [0]
data.source: cifar10
federation.clients: 100
partition.scheme: dirichlet
grid:
  partition.alpha: [0.25, 0.5, 1, 2, 4]
  federation.per_round: [10, 5]
  noise.strength: [1, 2]
  loss.name: [ce, sdfil]
baseline:
  loss.name: ce
