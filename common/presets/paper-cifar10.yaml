# The SDFIL paper's settings on CIFAR-10. About 100 core-hours on a slow CPU.
extends: null
data:
  source: cifar10
partition:
  scheme: dirichlet
  alpha: 0.5
federation:
  clients: 100
  per_round: 10
  rounds: 100
model:
  name: vgg9-bntt
  width: 1
  timesteps: 20
  encoding: poisson
loss:
  name: sdfil
  beta: 0.003
train:
  epochs: 5
  batch_size: 32
  lr: 0.1
  momentum: 0.95
  weight_decay: 5e-4
  schedule: step
  drop_after: [40, 60, 80]
  drop_factor: 5
