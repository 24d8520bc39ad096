"""Start a federation from a state dict, and score the loaded model on arrays.

python examples/from_a_notebook.py [key=value ...]
"""

import sys

import numpy as np

import fedspike

settings = sys.argv[1:] or ["federation.rounds=5"]
first = fedspike.run("quickstart", *settings, inline=True)
weights = fedspike.load_model(first.folder).state_dict()
weights["fc2.weight"] *= 0.5  # any edit, or the state dict of a model that you trained yourself

run = fedspike.run({"model.init": weights}, *settings, inline=True)
assert run.summary is not None
print(np.array(run.summary["confusion"]))  # a row for each true class, and a column for each answer

model = fedspike.load_model(run.folder)
pixels = np.random.default_rng(0).integers(256, size=(20, *model.image_shape), dtype=np.uint8)  # your own images
labels = np.arange(20) % 10  # indices into model.classes, or their names
print(fedspike.evaluate(model, data=(pixels, labels)))
