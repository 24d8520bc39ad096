"""The networks, and the engines that compute their spiking layers."""
