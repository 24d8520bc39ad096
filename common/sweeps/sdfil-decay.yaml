# What the SDFIL paper's weight decay does to a network of few time steps, with and without the batch norms' γ.
extends: shrunk-cifar10
seeds: [100]
data.validation: 0.04
partition.scheme: iid
federation: {per_round: 1, rounds: 50}
train.drop_after: [20, 30, 40]
loss.name: ce
evaluation.every: 5
grid:
  decay:
    5e-4: {train.weight_decay: 5e-4}
    5e-4 but not on γ: {train.weight_decay: 5e-4, train.decay_norms: false}
    1e-4: {train.weight_decay: 1e-4}
baseline:
  decay: 5e-4
