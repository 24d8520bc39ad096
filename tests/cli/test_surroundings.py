"""Closed streams, cgroups, and GPUs that torch has no code for."""

import os
import tomllib
from pathlib import Path

import pytest
import torch
from helpers import FEDSPIKE, ROOT, settings, summary
from packaging.requirements import Requirement

import fedspike
from fedspike import InputError
from fedspike.cli import app
from fedspike.common import machine
from fedspike.common.snn.engines.devices import choose_device
from fedspike.server import report


@pytest.mark.full
@pytest.mark.parametrize("redirect", [">&- 2>&- <&-", "2>&1 | true"])
def test_a_run_ends_well_with_nobody_reading(launcher, small_npz, tmp_path, redirect):
    prefix = ["bash", "-o", "pipefail", "-c", f'"$@" {redirect}', "bash", *FEDSPIKE]
    assert launcher.run("run", *settings(small_npz), "--inline", "--out", "run", prefix=prefix).status == 0
    assert summary(tmp_path / "run")["rounds"] == 3


def test_a_result_that_cannot_be_written_is_an_error(launcher):
    status, _, err = launcher.run("presets", prefix=["sh", "-c", '"$@" >/dev/full', "sh", *FEDSPIKE])
    assert (status, err) == (1, "Error: Cannot write the result: No space left on device.\n")


def test_the_closing_line_names_no_report_that_is_not_there(cli, small_npz, monkeypatch):
    monkeypatch.setattr(report, "write_beside", lambda folder: 1 / 0)
    status, out, err = cli("run", *settings(small_npz), "--inline")
    assert (status, "report" in out, "report could not be written" in err) == (0, False, True)


def test_help_has_no_backslashes(cli):
    pages = [cli(command.callback.__name__.replace("_", "-"), "--help").out for command in app.registered_commands]
    assert ("[default: 120" in " ".join("".join(pages).split()), "\\" in "".join(pages)) == (True, False)


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/job", {"a/job/memory.max": "max", "a/memory.max": "5000", "a/job/cpu.max": "100 100"}),
        (
            "4:memory:/a/job\n2:cpu,cpuacct:/b\n0::/",
            {
                "memory/a/job/memory.limit_in_bytes": "5000",
                "cpu/b/cpu.cfs_quota_us": "9",
                "cpu/b/cpu.cfs_period_us": "9",
            },
        ),
    ],
)
def test_the_limits_of_a_job_or_slice_count(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own, "other/memory.max": "7"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.total_memory(), machine.cores()) == (5000, 1)


@pytest.mark.parametrize(("gpu", "kind"), [((6, 1), "cpu"), ((7, 0), "cpu"), ((8, 9), "cuda"), ((13, 0), "cuda")])
def test_a_gpu_that_torch_has_no_code_for_is_passed_over(monkeypatch, gpu, kind):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu)
    assert choose_device("auto").type == kind
    if kind == "cpu":
        with pytest.raises(InputError, match=f"compute capability {gpu[0]}.{gpu[1]}"):
            choose_device("cuda")


def test_ray_is_told_not_to_follow_uv():
    from ray._private import ray_constants

    assert (os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"], ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV) == ("0", False)


def test_the_version_and_the_torch_that_a_pi_must_not_get():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == fedspike.__version__
    torches = [own for own in map(Requirement, project["dependencies"]) if own.name == "torch"]
    for release, allowed in (("6.6.31+rpt-rpi-v8", False), ("5.15.136-tegra", True)):
        board = {"platform_machine": "aarch64", "sys_platform": "linux", "platform_release": release}
        assert (
            all("2.10.0" in own.specifier for own in torches if not own.marker or own.marker.evaluate(board)) == allowed
        )
