# The built-in methods on strongly skewed shards, each with the settings that did best on validation data.
# All hold the same data back, as FedBN must, so that both the global and the personal accuracies compare.
extends: quickstart
seeds: [0, 1, 2, 3, 4]
partition.alpha: 0.1
evaluation.every: 10
evaluation.personal: true
grid:
  method:
    fedavg: {}
    fedprox: {method.name: fedprox, method.mu: 0.01, aggregation.momentum: 0}
    scaffold: {method.name: scaffold}
    feddyn: {method.name: feddyn, method.alpha: 0.1, aggregation.momentum: 0}
    moon: {method.name: moon, method.mu: 0.1}
    fedbn: {method.name: fedbn}
baseline:
  method: fedavg
