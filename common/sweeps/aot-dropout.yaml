# Figure 3 and Table 5 of the AOT-SNN paper: the rate and kind of dropout. For a CPU, add --base aot-quickstart.
extends: aot-cifar10
seeds: [0]
grid:
  model.dropout: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
  model.dropout_of: [spikes, connections]
baseline:
  model.dropout_of: spikes
