"""For tests that play a round by hand."""

from fedspike.common.events import ignore
from fedspike.common.stages.stage import Turn
from fedspike.server.round import Server
from fedspike.server.run.start_or_resume import start_run


def started(config, out, observe=ignore, **options):
    run, data = start_run(config, out, observe, **options)
    return Server(run), data


def staged(task, **stages):
    return task.model_copy(update={"stages": task.stages.model_copy(update=stages)})


def turn(client=0, memory=None, seeded=True):
    """Enough for a stage that needs neither the model nor the data."""
    return Turn(0, 1, client, None, None, 2, memory or {}, seeded, lambda update: update)
