"""The one place that asks how a run's rounds are timed."""

from fedspike.common.config.schema import Config
from fedspike.common.errors import InputError
from fedspike.server.schedule.buffered import Buffered
from fedspike.server.schedule.clocked import Clocked
from fedspike.server.schedule.clocked_buffered import ClockedBuffered
from fedspike.server.schedule.synchronous import Paces, Schedule
from fedspike.server.state import ServerState


def schedule_of(state: ServerState, measured: Paces | None = None) -> Schedule:
    """Real devices have `measured` paces, and no simulated clock."""
    config = state.config
    if measured or state.served:
        return (Buffered if config.federation.mode == "async" else Schedule)(state, measured or dict)
    if config.federation.mode == "async":
        return ClockedBuffered(state)
    return Clocked(state) if config.fleet.simulated_keys else Schedule(state)


def refuse_simulated_keys(config: Config) -> None:
    for key in config.fleet.simulated_keys:
        raise InputError(f"{key} describes simulated devices, and these are real. Leave it out, or use `fedspike run`.")
