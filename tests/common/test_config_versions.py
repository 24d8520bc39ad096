from pathlib import Path

import pytest

from fedspike.common.config.loading import load_config, to_yaml
from fedspike.common.config.versions import stored_config
from fedspike.server.run.results import load_run
from fedspike.server.state import read_checkpoint

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_a_run_of_version_1_keeps_its_hold_out(folder):
    assert load_run(DATA / folder).config.data.hold_out == "samples"
    assert read_checkpoint(DATA / folder / "checkpoint.safetensors").config.data.hold_out == "samples"
    assert load_run(DATA / folder).config.data.read_by == "headings"
    assert load_config({"extends": DATA / folder / "config.yaml"}).data.hold_out == "samples"


def test_a_file_without_a_version_gets_the_default_of_today():
    assert load_config({"extends": None}).data.hold_out == "groups"


@pytest.mark.parametrize("way", ["groups", "samples"])
def test_a_config_of_today_is_stored_with_its_hold_out(way, tmp_path):
    config = load_config("quickstart", [f"data.hold_out={way}", "data.validation=0.1"])
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    assert load_config(tmp_path / "config.yaml") == stored_config(config.model_dump()) == config
