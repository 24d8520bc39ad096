# The quickstart's federation with AOT-SNN's network, loss and inference dropout.
extends: quickstart
model:
  name: plif-mnist
  timesteps: 4
  dropout: 0.2
loss:
  name: aot
  error: ce
train:
  batch_size: 32
  lr: 0.05
noise:
  strength: 0
aggregation:
  momentum: 0.5
evaluation:
  every: 5
