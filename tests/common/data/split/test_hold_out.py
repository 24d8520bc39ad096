"""Nothing is scored on a recording, a fold or an owner that it was trained on."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from pictures import save
from signals import made, read, tone

from fedspike import load_config
from fedspike.client.device import Device
from fedspike.common.config.schema import DataConfig
from fedspike.common.data.model_spec import spec_of
from fedspike.common.data.sources import load_dataset, load_server_data
from fedspike.common.data.split.partition import VALIDATION, assign_owners, following_owners
from fedspike.common.errors import StoppedError
from fedspike.common.hardware import Hardware
from fedspike.common.wire.requests import Hello

WINDOW = 4


def record(path, mark, windows=5):
    """The first channel says which recording a row is from, and the second which row it is."""
    rows = [[mark + row % 2 / 4, row + 1000 * (row % 2)] for row in range(WINDOW * windows)]
    np.save(made(path), np.array(rows))


def recordings(pattern, count):
    for label, number in np.ndindex(2, count):
        record(pattern.format(label="ab"[label], n=number, owner=number // 2), 100 * label + number)


def series(source="d", **settings):
    return read(source, kind="series", window=WINDOW, **settings)


def marks(samples):
    return set(np.asarray(samples.values)[:, 0, 0].astype(int).tolist())


def test_whole_recordings_are_held_out_of_each_class():
    recordings("d/{label}/{n}.npy", 10)
    data = series()
    assert (len(marks(data.test)), marks(data.test) & marks(data.train)) == (4, set())
    assert np.bincount(data.test.labels).tolist() == [10, 10]


@pytest.mark.parametrize(("owners", "trained", "tested"), [(5, 4, 1), (3, 3, None)])
def test_whole_owners_are_held_out_if_there_are_enough(owners, trained, tested):
    recordings("d/{label}/s{owner}/{n}.npy", 2 * owners)
    data = series()
    assert (len(data.train.owner_names), marks(data.test) & marks(data.train)) == (trained, set())
    assert not tested or len(data.test.owner_names - data.train.owner_names) == tested


@pytest.mark.parametrize("stride", [None, 1])
def test_a_lone_recording_gives_its_end_and_no_row_is_on_both_sides(stride):
    record("d/a/1.npy", 0, 20)
    record("d/b/1.npy", 1, 20)
    data = series(stride=stride)
    trained, tested = (part.values[..., 1] % 1000 for part in (data.train, data.test))
    assert trained.max() + 1 == tested.min() >= 60


@pytest.mark.parametrize("words", [["data.validation=0.25"], ["method.name=fedper"]])
def test_validation_and_personal_sets_are_whole_recordings(words):
    recordings("d/{label}/{n}.npy", 10)
    config, train = load_config("sensors", "federation.clients=2", "federation.per_round=2", *words), series().train
    owners = assign_owners(train, config)
    assert (owners <= VALIDATION).sum() in (15, 20)
    assert not marks(train[owners >= 0]) & marks(train[owners <= VALIDATION])


def test_a_config_of_version_1_holds_out_every_fifth_window():
    recordings("d/{label}/{n}.npy", 2)
    Path("old.yaml").write_text("version: 1\ndata: {source: d, kind: series, window: 4}")
    assert load_dataset(load_config("old.yaml").data).test.values[:, 0].tolist() == [[n, 16] for n in (0, 1, 100, 101)]


def device_and_spec(data):
    config = load_config("quickstart", "data.image_size=4", "data.channels=1", "data.source=none", "data.classes=[a,b]")
    return Device(data, Path("out"), Hardware("cpu")), spec_of(config, load_server_data(config.data))


def test_a_device_whose_folder_grows_never_tests_on_what_it_trained_on():
    names, trained, tested = np.random.default_rng(0).integers(10**9, size=120), set(), set()
    for end in (40, 41, 70, 120):
        for level in range(end):
            save(f"d/{'ab'[level % 2]}/{names[level]:x}.png", level)
        device, spec = device_and_spec("d")  # as after a restart
        trained |= set(device.training_data(0, spec, "groups").values[:, 0, 0, 0].tolist())
        tested = set(device.held_out_data(0, spec, "groups").values[:, 0, 0, 0].tolist())
        assert not tested & trained
    assert 15 < len(tested) < 35


def test_a_restarted_device_never_tests_on_the_few_recordings_that_it_trained_on():
    trained = set()
    for level in range(24):
        save(f"d/{'ab'[level % 2]}/{level * 7919:x}.png", level)
        if level > 2:
            device, spec = device_and_spec("d")
            trained |= set(device.training_data(0, spec, "groups").values[:, 0, 0, 0].tolist())
            assert trained.isdisjoint(device.held_out_data(0, spec, "groups").values[:, 0, 0, 0].tolist())


@pytest.mark.parametrize("heading", ["speaker", "subject_id", "recording", "other"])
def test_a_table_of_files_keeps_its_speakers_recordings_and_folders_of_folds_together(heading):
    rows = [f"file,label,{heading}"]
    for label, group, clip in np.ndindex(2, 5, 3):
        record(file := f"{'fold' if heading == 'other' else 'at'}{group}/{label}-{clip}-{group}.npy", group, 1)
        rows.append(f"{file},{label},g{group}")
    Path("list.csv").write_text("\n".join(rows))
    data = series("list.csv")
    assert (len(marks(data.test)), marks(data.test) & marks(data.train)) == (1, set())


def test_a_device_leaves_out_a_stray_class_unless_that_is_half_of_its_data():
    for level, name in enumerate(["a", "a", "b", "yak"]):
        save(f"d/{name}/{level}.png", level)
    device, spec = device_and_spec("d")
    assert device.introduce(Hello(spec=spec, batch_size=4))["samples"] == 3
    save("d/yak/8.png", 0)
    save("d/yak/9.png", 0)
    with pytest.raises(StoppedError, match="as the run's classes"):
        device_and_spec("d")[0].training_data(0, spec, "")


def test_a_few_files_without_an_owner_are_shared_among_the_owners():
    for label, speaker in np.ndindex(2, 5):
        soundfile.write(made(f"d/{label}/word_a000000{speaker}_nohash_0.wav"), tone(500), 8000)
    for number in range(5):
        soundfile.write(made(f"d/_silence_/{number}.wav"), tone(0), 8000)
    said = []
    data = load_dataset(DataConfig(source="d"), said.append)
    config = following_owners(load_config("keywords"), data)
    assert "5 of 15 samples have no owner" in str(said)
    assert np.bincount(assign_owners(data.train, config)).tolist() == [3] * 4
    assert data.train.owner_names | data.test.owner_names == {f"a000000{speaker}" for speaker in range(5)}


def test_a_server_whose_test_set_has_owners_keeps_its_number_of_clients():
    recordings("d/{label}/s{owner}/{n}.npy", 4)
    config = load_config("sensors", "data.source=d")
    assert following_owners(config, load_server_data(config.data)) == config
