"""Each of a local Ray's workers imports this as it starts, and nothing else may.

So it loads what a client needs while the driver still imports Flower's simulation.
"""

import importlib
import os

from fedspike.common.fast_imports import loading

os.environ["HOME"] = os.environ["FEDSPIKE_USER_HOME"]  # in place of Ray's private one
with loading():
    importlib.import_module("fedspike.client.app")
