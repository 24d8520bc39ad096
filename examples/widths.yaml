# Clients of three widths, which train and upload only their part: fedspike run examples/widths.yaml
extends: quickstart
method:
  name: heterofl
  widths: [1, 0.5, 0.25]
