# Textbook FedAvg with the quickstart's network and data: the baseline for a method of your own.
# It has plain cross-entropy, and no update noise, server momentum, remedy for label skew or settling.
extends: null
data:
  source: fashion-mnist-sample
partition:
  scheme: dirichlet
  alpha: 0.5
federation:
  clients: 20
  per_round: 4
  rounds: 50
model:
  name: vgg9-bntt
  width: 0.125
  timesteps: 2
  encoding: direct
  surrogate_height: 1
  init_gain: 1
  shift: true
loss:
  name: ce
train:
  epochs: 1
  batch_size: 64
  lr: 0.1
  momentum: 0.9
  schedule: cosine
