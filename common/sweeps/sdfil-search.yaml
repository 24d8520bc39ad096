# The bottleneck's settings, scored on validation data, where the SDFIL paper claims most. sdfil-trial tests the best.
extends: shrunk-cifar10
seeds: [100]
data.validation: 0.1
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
    gaussian β 0.0003: {loss.prior: gaussian, loss.beta: 0.0003}
    gaussian β 0.003: {loss.prior: gaussian, loss.beta: 0.003}
    gaussian β 0.03: {loss.prior: gaussian, loss.beta: 0.03}
    log-uniform β 0.0003: {loss.prior: log-uniform, loss.beta: 0.0003}
    log-uniform β 0.003: {loss.prior: log-uniform, loss.beta: 0.003}
    log-uniform β 0.03: {loss.prior: log-uniform, loss.beta: 0.03}
    log-normal β 0.0003: {loss.prior: log-normal, loss.beta: 0.0003}
    log-normal β 0.003: {loss.prior: log-normal, loss.beta: 0.003}
    log-normal β 0.03: {loss.prior: log-normal, loss.beta: 0.03}
    gaussian on all layers: {loss.prior: gaussian, loss.layers: all}
    log-uniform on all layers: {loss.prior: log-uniform, loss.layers: all}
    log-normal on all layers: {loss.prior: log-normal, loss.layers: all}
    label noise 0.01: {loss.label_noise: 0.01}
    label noise 0.05: {loss.label_noise: 0.05}
baseline:
  loss: plain CE
