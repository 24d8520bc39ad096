# The average-over-time loss against the last step's, on all of Fashion-MNIST for three epochs.
# `fedspike evaluate` makes MC-dropout (--passes) and ensembles (--with) of the last-step runs.
extends: aot-quickstart
seeds: [0, 1, 2]
data.source: fashion-mnist
federation: {clients: 100, per_round: 10, rounds: 30}
train: {batch_size: 64, lr: 5e-3}
evaluation: {every: 0, shift_samples: 0, settle_samples: 0}
grid:
  setting:
    centralised: {federation.centralised: true}
    federated: {}
  loss.name: [last-step, aot]
baseline:
  loss.name: last-step
