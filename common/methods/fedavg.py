"""FedAvg (McMahan et al. 2017, Communication-Efficient Learning of Deep Networks from Decentralized Data)."""

from fedspike import plugin


@plugin.method("fedavg")
class FedAvg(plugin.Method):
    """Plain local training, which needs no hook."""
