# The cheapest cell of the SDFIL paper's Table 5, by the network's width: IID, 1 of 100 clients a round.
extends: paper-cifar10
published: 5
partition.scheme: iid
federation.per_round: 1
evaluation.every: 10
grid:
  model.width: [0.125, 0.25, 0.5]
baseline:
  model.width: 0.125
