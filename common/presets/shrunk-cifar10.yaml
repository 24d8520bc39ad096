# paper-cifar10 for trials on a CPU: smaller images, a narrower network and fewer time steps.
extends: paper-cifar10
data:
  image_size: 16
model:
  width: 0.125
  timesteps: 4
evaluation:
  every: 10
