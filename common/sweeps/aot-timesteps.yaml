# Table 3 of the AOT-SNN paper: the number of time steps. For a CPU, add --base aot-quickstart.
extends: aot-cifar10
seeds: [0, 1, 2, 3, 4]
grid:
  model.timesteps: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  loss.name: [last-step, aot]
baseline:
  loss.name: last-step
