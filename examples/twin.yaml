# What do spikes cost in accuracy, and save in energy? fedspike sweep examples/twin.yaml
extends: plain-fedavg
seeds: [0, 1, 2]
grid:
  network:
    twin: {model.spiking: false}
    spiking: {}
baseline:
  network: twin
