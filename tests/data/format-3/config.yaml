version: 2
extends: null
seed: 0
plugins: [parts.py]
data:
  value_range: null
  background: null
  frame: null
  source: motion.csv
  classes: []
  root: null
  download: true
  validation: 0.0
  hold_out: groups
  image_size: null
  channels: null
  layout: class-first
  owner_column: owner
  label_column: null
  labels: null
  skip_classes: []
  show: false
  kind: series
  window: 16
  stride: null
  columns: []
  rate: null
  read_by: values
  sample_rate: 16000
  seconds: null
  frames: null
  bands: 40
  sensor: []
  mean: []
  std: []
partition:
  scheme: owner
  alpha: 1.0
  self_balancing: true
  min_samples: 10
  classes_per_client: 2
  follow_owners: false
federation:
  clients: 4
  per_round: 2
  rounds: 12
  sampler: uniform
  centralised: false
  cohort_steps: true
  mode: sync
  concurrency: null
  buffer: null
  max_staleness: 50
fleet:
  spread: null
  samples_per_second: 1000.0
  upload_mbps: null
  download_mbps: null
  away: 0.0
  period: 60.0
  wait_share: 1.0
  fit: 'none'
  keep_up_with: 0.5
model:
  name: conv1d
  spiking: true
  width: 0.03
  timesteps: 20
  encoding: poisson
  leak: 0.5
  reset: subtract
  threshold: 1.0
  burst: 1
  surrogate_height: 1.0
  norm: per-step
  shift: true
  dropout: 0.0
  dropout_of: spikes
  dropout_before: linear
  inference_dropout: null
  passes: 1
  prediction: null
  init_gain: 1.0
  init_filters: random
  init_scale: 0.5
  init_shift: 0.6
  init: null
  engine: auto
neuron:
  name: leaky
  keep: 0.6
surrogate:
  name: box
  width: 1.5
loss:
  name: sdfil
  beta: 0.003
  layers: last
  prior: log-normal
  prior_mean: 0.0
  prior_std: 1.0
  label_noise: 0.0
  label_shift: false
  per_step: false
  error: mse
  bottleneck: false
method:
  name: fedavg
train:
  epochs: 5
  steps: 2
  batch_size: 16
  balance: 0.0
  optimiser: muon
  lr: 0.06
  adam_share: 0.1
  momentum: 0.6
  weight_decay: 0.02
  decay_norms: true
  schedule: constant
  cosine_rounds: null
  drop_after: [40, 60, 80]
  drop_factor: 5.0
  earlier_plans: []
  flip: false
  max_shift: 4
  mask: 0.0
  jitter: 0.0
  proximal: 0.0
noise:
  strength: 0.0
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
  name: top-k
  download: float32
  share: 0.5
faults:
  dropout: 0.0
  attack: null
  attackers: 0.0
  strength: 10.0
evaluation:
  every: 0
  settle_samples: 32
  personal: false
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
