# A preset on three seeds: fedspike sweep benchmarks/seeds.yaml --base PRESET
seeds: [0, 1, 2]
evaluation: {every: 0, shift_samples: 0}
