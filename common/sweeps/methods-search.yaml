# Each method's own setting and the server's momentum, on validation data and a seed that `methods` does not use.
extends: quickstart
seeds: [100]
partition.alpha: 0.1
data.validation: 0.1
evaluation.every: 0
grid:
  method:
    fedavg: {}
    fedprox μ 0.01: {method.name: fedprox, method.mu: 0.01}
    fedprox μ 0.1: {method.name: fedprox, method.mu: 0.1}
    scaffold: {method.name: scaffold}
    feddyn α 0.01: {method.name: feddyn, method.alpha: 0.01}
    feddyn α 0.1: {method.name: feddyn, method.alpha: 0.1}
    moon μ 0.1: {method.name: moon, method.mu: 0.1}
    moon μ 1: {method.name: moon, method.mu: 1}
  aggregation.momentum: [0, 0.7]
baseline:
  method: fedavg
