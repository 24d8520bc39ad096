# Every simulated attack against every rule, with a fifth of 50 clients hostile. Each run takes about half a minute.
extends: aot-quickstart
seeds: [0, 1, 2]
federation: {clients: 50, per_round: 10, rounds: 25}
model: {width: 0.0625, timesteps: 2, dropout: 0}
train.lr: 0.01
faults.attackers: 0.2
evaluation: {every: 0, shift_samples: 0, settle_samples: 0}
grid:
  attack:
    clean: {}
    sign-flip: {faults.attack: sign-flip}
    scaled: {faults.attack: scaled}
    label-flip: {faults.attack: label-flip}
    noise: {faults.attack: noise}
    statistics: {faults.attack: statistics}
  rule:
    weighted-mean: {}
    median: {aggregation.rule: median}
    trimmed-mean: {aggregation.rule: trimmed-mean}
    krum: {aggregation.rule: krum}
    multi-krum: {aggregation.rule: multi-krum, aggregation.tolerate: 0.4}
    norm-bound: {aggregation.rule: norm-bound}
baseline:
  rule: weighted-mean
