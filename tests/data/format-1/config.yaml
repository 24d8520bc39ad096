version: 1
extends: null
seed: 0
data:
  source: fashion-mnist-sample
  root: null
  download: true
  validation: 0.1
  image_size: 8
  channels: null
partition:
  scheme: dirichlet
  alpha: 0.5
  min_samples: 10
federation:
  clients: 20
  per_round: 4
  rounds: 6
model:
  name: vgg9-bntt
  width: 0.04
  timesteps: 2
  encoding: poisson-unsigned
  leak: 0.95
  reset: subtract
  surrogate_height: 1.0
  shift: true
  init_gain: 1.0
  init: null
  engine: auto
loss:
  name: sdfil
  beta: 0.003
  prior: gaussian
  prior_mean: 0.0
  prior_std: 1.0
  label_noise: 0.0
  label_shift: true
  per_step: true
train:
  epochs: 2
  batch_size: 64
  lr: 0.1
  momentum: 0.9
  weight_decay: 0.0005
  schedule: cosine
  drop_after: [40, 60, 80]
  drop_factor: 5.0
  earlier_plans: []
  flip: false
  max_shift: 0
noise:
  strength: 1.0
  scale: relative
aggregation:
  rule: weighted-mean
  lr: 1.0
  momentum: 0.7
evaluation:
  every: 1
runtime:
  device: cpu
  threads: 1
