# What fewer bits cost in accuracy. Each run takes about a minute.
extends: aot-quickstart
seeds: [0, 1, 2]
evaluation: {every: 0, shift_samples: 0, settle_samples: 0}
grid:
  codec:
    float32: {}
    int8: {compression.name: int8}
    int4 and float16 down: {compression.name: int4, compression.download: float16}
baseline:
  codec: float32
