"""`fedspike status`: how a run and its devices are doing, from another terminal."""

import datetime
import json
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from fedspike.cli.arguments import Json
from fedspike.cli.terminal import duration, result, table

HEADS = ("device", "state", "last contact", "ms a sample", "s a round", "samples", "version", "last problem")


def status(run: Annotated[Path, typer.Argument(help="A run folder.")], as_json: Json = False) -> None:
    """Show a run's round and expected end, and how each of its devices is doing."""
    from fedspike.server.status.overview import overview

    found = overview(run)
    if as_json:
        return result(json.dumps(found, indent=2))
    for line in (_headline(found), *(f"Warning: {text}" for text in found["warnings"]), *_fleet(found)):
        result(line)


def _headline(found: dict[str, Any]) -> str:
    line = "{}: {round:,} of {rounds:,} rounds are done.".format(found["state"].capitalize(), **found)
    if found["accuracy"] is not None:
        line += f" The test accuracy is {found['accuracy']:.1%}."
    if found["epsilon"] is not None:
        line += f" ε {found['epsilon']:.3f} is spent."
    if found["waiting_for"]:
        line += f" It goes on once {found['waiting_for']:,} devices are online."
    if found["expected_end"]:
        end = datetime.datetime.fromisoformat(found["expected_end"]).astimezone()
        line += f" It should end in {duration(found['seconds_left'])}, at {end:%Y-%m-%d %H:%M %Z}."
    return line


def _fleet(found: dict[str, Any]) -> Iterator[str]:
    if not (devices := found["devices"]):
        return
    states = Counter(device["state"] for device in devices)
    yield "Devices: " + ", ".join(f"{count:,} {state}" for state, count in states.most_common()) + "."
    if slowest := found["slowest"]:
        took = {device["name"]: device["round_seconds"] for device in devices if device["round_seconds"]}
        own, others = took.pop(slowest), statistics.median(took.values())
        yield f"The slowest is {slowest}, with {own:,.1f} s a round. The median of the others is {others:,.1f} s."
    yield "\n" + table([HEADS, *map(_row, devices)], flush_right=range(2, 6))


def _row(device: dict[str, Any]) -> tuple[str, ...]:
    def number(key: str, form: str, scale: int = 1) -> str:
        return "-" if device[key] is None else format(scale * device[key], form)

    when = f"{_ago(device['problem_at'])}: " if device["problem_at"] else ""
    return (
        device["name"],
        device["state"],
        _ago(device["last_contact"]) if device["last_contact"] else "-",
        number("pace", ",.1f", 1000),
        number("round_seconds", ",.1f"),
        number("samples", ","),
        device["version"] or "-",
        when + (device["problem"] or ""),
    )


def _ago(date: str) -> str:
    seconds = max(0, (datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(date)).total_seconds())
    size, unit = next((own for own in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * own[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit} ago"
