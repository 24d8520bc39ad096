"""What lies beside the samples in public datasets and in the exports of apps."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from pictures import SAMPLES, found, lay_out, list_in, load, save
from signals import made, read, tone

from fedspike import InputError


def table(path, rows=12, headings="time,x"):
    Path(made(path)).write_text("\n".join([headings, *(f"{row / 50},{row % 3}.5" for row in range(rows))]))


def tables(pattern, names, rows=lambda number: 12):
    for label, number in np.ndindex(2, 3):
        for name in names:
            table(pattern.format(label="ab"[label], n=number, name=name), rows(3 * label + number))


@pytest.mark.parametrize(
    ("pattern", "names", "uneven"),
    [
        ("d/{label}/{n}/{name}.csv", ["Accelerometer", "Gyroscope"], False),
        ("d/{label}/{n}/{name}.csv", ["Ankle", "Wrist"], False),
        ("d/{label}/{name}_{n}.csv", ["acc", "gyro"], False),
        ("d/{label}/{name}/{n}.csv", ["acc", "gyro"], False),
        ("d/{label}/{n}-{name}.csv", ["ankle", "wrist"], True),
    ],
)
def test_a_table_for_each_sensor_is_not_read_as_two_recordings(pattern, names, uneven):
    tables(pattern, names, lambda number: 12 + uneven * number)
    with pytest.raises(InputError, match=f"{names[0]}.*{names[1]}.*Join them"):
        read("d", kind="series")
    assert read("d", kind="series", labels="folders", window=12).sample_shape == (12, 1)


@pytest.mark.parametrize(("names", "step"), [(("ankle", "wrist"), 0), (("imu1", "imu2"), 9)])
def test_sensors_that_stop_a_row_apart_are_still_one_recording(names, step):
    for late, name in enumerate(names):
        tables("d/{label}/{n}/{name}.csv", [name], lambda number, late=late: 40 + step * number + late)
    with pytest.raises(InputError, match="Join them"):
        read("d", kind="series")


@pytest.mark.parametrize("pattern", ["d/{label}/{name}_{n}.csv", "d/{label}/{name}/{n}.csv"])
def test_peoples_names_are_not_taken_for_sensors(pattern):
    tables(pattern, ["ann", "maggie"])
    data = read("d", kind="series")
    assert len(data.train) + len(data.test) == 12


@pytest.mark.parametrize(
    "pattern", ["d/{label}/{n}/{name}.csv", "d/{label}/{name}{n}.csv", "d/{label}/{n}/x/{name}.csv"]
)
def test_an_apps_notes_are_passed_over_and_counted(pattern):
    tables(pattern, ["Readings"])
    notes = {"Annotation": "", "Info": "rate,range\n50,4\n", "Times": "event,time\nSTART,0.0\nPAUSE,1.5\n"}
    for name, text in notes.items():
        Path(pattern.format(label="a", n=0, name=name)).write_text(text)
    data = read("d", kind="series", hold_out="groups", window=2)
    assert (len(data.train) + len(data.test), data.skipped[0][:18]) == (36, "Skipped 3 entries ")


@pytest.mark.parametrize("row", ["{label}/{n}.png", "{label}/{n}.png {label}"])
def test_lists_beside_the_class_folders_give_the_splits(row):
    lay_out("d/{label}/{n}.png")
    list_in("d/testing_list.txt", "", row, "test")
    assert found(load("d")) == SAMPLES
    assert found(load("d", "data.hold_out=samples")) != SAMPLES


@pytest.mark.parametrize("source", ["d", "d/meta/clips.csv"])
def test_a_table_in_a_folder_of_its_own_gives_labels_and_folds(source):
    lines = ["filename,fold,category"]
    for number in range(30):
        save(f"d/pictures/{number}.png", number)
        lines.append(f"{number}.png,{1 + number // 6},{'ab'[number % 2]}")
    Path(made("d/meta/clips.csv")).write_text("\n".join(lines))
    tested = [level for part, _, level in found(load(source)) if part == "test"]
    assert (len(tested), len({level // 6 for level in tested})) == (6, 1)


def test_background_noise_is_no_class():
    for label, number in np.ndindex(2, 5):
        soundfile.write(made(f"d/{label}/{number}.wav"), tone(500), 16000)
    soundfile.write(made("d/_background_noise_/fan.wav"), tone(50, seconds=2), 16000)
    assert read("d").classes == ("0", "1")
    assert read("d", read_by="headings").classes == ("0", "1", "_background_noise_")
    Path("d/_background_noise_").rename("d/hum")
    with pytest.raises(InputError, match=r"far longer .*data.skip_classes=\[hum\]"):
        read("d")


@pytest.mark.parametrize(
    ("pattern", "kind", "content", "cause"),
    [
        ("d/{}/{}.mp3", "audio", b"", r"4 \.mp3 files.*Convert it to WAV"),
        ("d/{}/{}.edf", None, b"", r"4 \.edf files.*CSV for series"),
        ("d/{}/{}.wav", "series", b"", "set data.kind=audio"),
        ("d/{}{}.aedat", "events", b"#!AER-DAT3.1\r\n", "AEDAT 3 .*Convert it"),
    ],
)
def test_a_type_that_cannot_be_read_is_named_with_the_way_out(pattern, kind, content, cause):
    for label, number in np.ndindex(2, 2):
        Path(made(pattern.format(label, number))).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read("d", kind=kind)
