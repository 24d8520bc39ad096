# Settings that the SDFIL paper leaves open or words otherwise, one at a time, in its cheapest cell on validation data.
extends: shrunk-cifar10
seeds: [100]
data.validation: 0.1
partition.scheme: iid
federation.per_round: 1
model.width: 0.25
model.timesteps: 8
evaluation.every: 0
grid:
  change:
    none: {}
    surrogate height 1: {model.surrogate_height: 1}
    first weights at gain 1: {model.init_gain: 1}
    momentum 0.9: {train.momentum: 0.9}
    unsigned input: {model.encoding: poisson-unsigned}
baseline:
  change: none
