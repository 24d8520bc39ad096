# Windows of sensor readings, such as a phone's motion. Name them in data.source. A few minutes on two cores.
extends: keywords
data:
  source: your-own-data
  kind: series
federation:
  rounds: 60
model:
  width: 0.25
  leak: 0.5
train:
  lr: 0.03
  adam_share: 0.1
evaluation:
  every: 10
