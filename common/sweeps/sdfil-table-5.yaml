# Table 5 of the SDFIL paper: fewer clients a round.
extends: paper-cifar10
published: 5
seeds: [0]
federation.clients: 100
noise.strength: 0
grid:
  data.source: [cifar10, cifar100]
  split:
    iid: {partition.scheme: iid}
    non-iid: {partition.scheme: dirichlet, partition.alpha: 0.5}
  federation.per_round: [50, 10, 5, 1]
  loss.name: [ce, sdfil]
baseline:
  loss.name: ce
