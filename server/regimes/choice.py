"""The one place that asks what kind of run this is."""

from fedspike.common.config.schema import Config
from fedspike.server.regimes.centralised import Centralised
from fedspike.server.regimes.plain import Plain
from fedspike.server.regimes.private import NoisedByClients, NoisedByServer


def regime_of(config: Config) -> Plain:
    if config.federation.centralised:
        return Centralised(config)
    if config.privacy.epsilon:
        return (NoisedByServer if config.privacy.by_server else NoisedByClients)(config)
    return Plain(config)
