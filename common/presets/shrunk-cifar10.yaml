# paper-cifar10 for trials on a CPU: smaller images, a narrower network and fewer time steps.
extends: paper-cifar10
data:
  image_size: 16
model:
  width: 0.125
  timesteps: 4
train:
  weight_decay: 1e-4  # the paper's 5e-4 silences a network of so few time steps
evaluation:
  every: 10
