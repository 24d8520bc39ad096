# The recipe with bursts on a narrow network, with one change at a time, on validation data.
extends: minute-cifar10
seeds: [100]
data.validation: 0.1
train.steps: 4
evaluation.every: 0
grid:
  change:
    none: {}
    single spikes: {model.burst: 1, model.threshold: 1, model.init_scale: 0.5, model.init_shift: 0.6}
    independent draws: {federation.sampler: uniform}
    direct input: {model.encoding: direct}
    VGG9: {model.name: vgg9-bntt}
    residual network: {model.name: sew-resnet}
    no server momentum: {aggregation.optimiser: sgd, aggregation.momentum: 0}
    nothing against skew: {train.balance: 0, loss.label_shift: false}
    SDFIL's loss: {loss.name: sdfil}
    stronger augmentation: {train.max_shift: 3, train.mask: 0.4}
    float32: {runtime.precision: float32}
baseline:
  change: none
