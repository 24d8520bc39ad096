# The sweep `unequal` with a narrow VGG9 and the paper's federation, on CIFAR-10 at 16×16 and with half the rounds.
extends: quickstart
seeds: [0, 1, 2]
data: {source: cifar10, image_size: 16}
federation: {clients: 100, per_round: 10, rounds: 50}
model: {width: 0.25, init_filters: structured, init_scale: 0.5, init_shift: 0.6}
loss: {prior: log-normal, per_step: false}
train: {balance: 0.7, optimiser: muon, lr: 0.05, momentum: 0.6, weight_decay: 0.04, flip: true, max_shift: 1}
noise.strength: 0
aggregation.momentum: 0.5
evaluation: {every: 2, settle_samples: 0}
runtime.precision: float32
fleet.spread: 10
grid:
  way:
    sync: {}
    drop the late: {fleet.wait_share: 0.7}
    timesteps: {fleet.fit: timesteps}
    async: {federation.mode: async}
    async and timesteps: {federation.mode: async, fleet.fit: timesteps}
    async, 62 rounds: {federation.mode: async, federation.rounds: 62}
    async and timesteps, 66 rounds:
      {federation.mode: async, federation.rounds: 66, fleet.fit: timesteps, fleet.keep_up_with: 0.25}
baseline:
  way: sync
