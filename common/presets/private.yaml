# Client-level differential privacy for 1,000 clients, on all of Fashion-MNIST. About two minutes.
extends: aot-quickstart
data:
  source: fashion-mnist
federation:
  clients: 1000
  per_round: 100
  rounds: 20
model:
  width: 0.0625
  timesteps: 2
  dropout: 0
loss:
  name: ce
train:
  batch_size: 64
  lr: 0.01
aggregation:
  lr: 2
privacy:
  epsilon: 8
  clip: 1.5
  statistics_share: 0.03
evaluation:
  settle_samples: 0
