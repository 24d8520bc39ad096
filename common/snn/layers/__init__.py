"""The records that describe a network, and the synapses, norms and neurons that they name."""
