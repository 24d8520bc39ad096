# Windows of sensor readings, such as a phone's motion. Name them in data.source. A few minutes on two cores.
extends: keywords
data:
  source: your-own-data
  kind: series
