# Table 1 of the SDFIL paper: an ANN, FedSNN and SDFIL, by the size of the federation.
extends: paper-cifar10
published: 1
seeds: [0]
noise.strength: 0
grid:
  data.source: [cifar10, cifar100]
  split:
    iid: {partition.scheme: iid}
    non-iid: {partition.scheme: dirichlet, partition.alpha: 0.5}
  clients:
    10/2: {federation.clients: 10, federation.per_round: 2}
    20/5: {federation.clients: 20, federation.per_round: 5}
    100/10: {federation.clients: 100, federation.per_round: 10}
    150/15: {federation.clients: 150, federation.per_round: 15}
    200/20: {federation.clients: 200, federation.per_round: 20}
  method:
    ann: {model.name: vgg9-ann, loss.name: ce}
    fedsnn: {loss.name: ce}
    sdfil: {loss.name: sdfil}
baseline:
  method: fedsnn
