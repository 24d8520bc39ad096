# The paper's federation on CIFAR-10, with single spikes, SDFIL's loss and our recipe. Under half an hour on one core.
extends: quickstart
data:
  source: cifar10
federation:
  clients: 100
  per_round: 10
  rounds: 100
  sampler: in-turn  # independent draws would ask some clients four times and others sixteen
model:
  name: allconv-bntt  # it has no hidden linear layer, so Muon trains every hidden layer
  width: 0.5
  timesteps: 4
  leak: 1
  encoding: retina  # a photograph's brightness would drown its colours and edges in the first layer
  init_filters: structured  # random first filters all answer mostly to brightness
  init_scale: 0.5  # with this shift, each count of spikes from none to four has a good share of a neuron's inputs
  init_shift: 0.15
loss:
  prior: log-normal
  per_step: false
train:
  steps: 10  # about an epoch of an average shard, so a large shard drifts no further than a small one
  batch_size: 64
  balance: 0.7  # a batch of mostly one class teaches little
  optimiser: muon
  adam_share: 0.05
  lr: 0.07
  momentum: 0.6  # a round has too few steps for a long memory
  weight_decay: 0.03  # behind a batch norm only a filter's direction counts, and short filters turn faster
  schedule: linear
  flip: true
  max_shift: 1
noise:
  strength: 0
aggregation:
  optimiser: nesterov
evaluation:
  every: 20
  settle_samples: 2000
