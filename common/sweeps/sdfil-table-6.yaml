# Table 6 of the SDFIL paper: more and less skew.
extends: paper-cifar10
published: 6
seeds: [0]
federation.clients: 100
partition.scheme: dirichlet
noise.strength: 0
grid:
  data.source: [cifar10, cifar100]
  partition.alpha: [0.25, 0.5, 1, 2, 4]
  federation.per_round: [10, 5]
  loss.name: [ce, sdfil]
baseline:
  loss.name: ce
