# short-cifar10 with neurons that burst in a single time step, and two steps a round. Under a minute on two cores.
extends: short-cifar10
model:
  timesteps: 1
  burst: 7  # eight levels, for the training time of one step
  threshold: 0.25  # with this scale and shift, the levels cover a little over two deviations of a neuron's input
  init_scale: 0.75
  init_shift: 0
loss:
  name: ce  # the bottleneck gains nothing here
train:
  steps: 2
evaluation:
  every: 50
