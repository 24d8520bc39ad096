# Why Table 4 of the SDFIL paper falls short: its weight decay, with and without the batch norms' γ. IID, 1 of 100 clients.
extends: shrunk-cifar10
seeds: [100]
data.validation: 0.04
model: {width: 0.25, timesteps: 8}
partition.scheme: iid
federation.per_round: 1
evaluation.every: 20
grid:
  decay:
    5e-4: {train.weight_decay: 5e-4}
    5e-4 but not on γ: {train.weight_decay: 5e-4, train.decay_norms: false}
    1e-4: {train.weight_decay: 1e-4}
baseline:
  decay: 5e-4
