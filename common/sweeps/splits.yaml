# Does the order in which FedSNN's Dirichlet split deals out the classes starve the last ones? See classes.csv.
extends: short-cifar10
data: {source: cifar100, image_size: 16}
evaluation.every: 0
grid:
  split:
    self-balancing: {partition.self_balancing: true}
    order-free: {partition.self_balancing: false}
baseline:
  split: self-balancing
