# Plain CE, the paper's bottleneck and the best of sdfil-search, on the test set and five other seeds.
extends: shrunk-cifar10
seeds: [0, 1, 2, 3, 4]
evaluation.every: 0
grid:
  setting:
    100/1: {federation.per_round: 1, federation.rounds: 50, train.drop_after: [20, 30, 40]}
    100/5 α 0.25 noise 1:
      federation.per_round: 5
      federation.rounds: 25
      train.epochs: 2
      train.drop_after: [10, 15, 20]
      partition.alpha: 0.25
      noise.strength: 1
  loss:
    plain CE: {loss.name: ce}
    gaussian β 0.003: {loss.prior: gaussian, loss.beta: 0.003}
    log-uniform β 0.0003: {loss.prior: log-uniform, loss.beta: 0.0003}
baseline:
  loss: plain CE
