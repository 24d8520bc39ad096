# The sweep `unequal` at the paper's federation, on CIFAR-10 shrunk to 16×16 and with half the rounds.
extends: short-cifar10
seeds: [0, 1, 2]
data.image_size: 16
federation.rounds: 50
evaluation.every: 2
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
