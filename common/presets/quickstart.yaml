# A narrow spiking network on the bundled Fashion-MNIST sample. About a minute on two cores.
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
  name: sdfil
  label_shift: true
  per_step: true
train:
  epochs: 1
  batch_size: 64
  lr: 0.1
  momentum: 0.9
  schedule: cosine
noise:
  strength: 1
aggregation:
  momentum: 0.7
evaluation:
  settle_samples: 1000
