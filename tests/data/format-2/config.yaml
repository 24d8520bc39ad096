version: 1
extends: null
seed: 0
plugins: []
data:
  value_range: null
  background: null
  frame: null
  source: fashion-mnist-sample
  classes: []
  root: null
  download: true
  validation: 0.0
  image_size: 8
  channels: null
  layout: class-first
  owner_column: owner
  label_column: null
  labels: null
  skip_classes: []
  show: true
partition:
  scheme: dirichlet
  alpha: 0.5
  self_balancing: true
  min_samples: 10
  classes_per_client: 2
federation:
  clients: 20
  per_round: 2
  rounds: 3
  centralised: false
model:
  name: vgg9-bntt
  width: 0.03
  timesteps: 2
  encoding: direct
  leak: 0.95
  reset: subtract
  surrogate_height: 1.0
  shift: true
  dropout: 0.0
  dropout_of: spikes
  dropout_before: linear
  inference_dropout: null
  passes: 1
  prediction: null
  init_gain: 1.0
  init_filters: random
  init_scale: 1.0
  init_shift: 0.2
  init: null
  engine: auto
loss:
  name: sdfil
  beta: 0.003
  layers: last
  prior: gaussian
  prior_mean: 0.0
  prior_std: 1.0
  label_noise: 0.0
  label_shift: true
  per_step: true
  error: mse
  bottleneck: false
train:
  epochs: 1
  batch_size: 64
  balance: 0.0
  optimiser: sgd
  lr: 0.1
  adam_share: 0.02
  momentum: 0.9
  weight_decay: 0.0005
  decay_norms: true
  schedule: cosine
  cosine_rounds: null
  drop_after: [40, 60, 80]
  drop_factor: 5.0
  earlier_plans: []
  flip: false
  max_shift: 0
  proximal: 0.0
noise:
  strength: 1.0
  scale: relative
aggregation:
  rule: weighted-mean
  lr: 1.0
  momentum: 0.7
  optimiser: sgd
  adam_step: 0.01
  adam_beta: 0.99
  adam_tau: 0.001
  tolerate: 0.3
  bound: null
privacy:
  epsilon: null
  delta: 1.0e-05
  noise_by: server
  clip: 1.0
  statistics_clip: 0.5
  statistics_share: 0.1
compression:
  name: null
  download: float32
faults:
  dropout: 0.0
  attack: null
  attackers: 0.0
  strength: 10.0
evaluation:
  every: 1
  settle_samples: 0
  temperature: false
  shift_samples: 0
network:
  wait_for: null
  quorum: null
  deadline: 600.0
  silence: 20.0
  linger: 60.0
  max_samples: null
runtime:
  device: auto
  threads: 1
  low_memory: false
  precision: float32
  tensorboard: false
