"""What lies inside a sensor's table: its columns, its rate and its boundaries, however it was written."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from signals import made

from fedspike import InputError
from fedspike.client.device import Device
from fedspike.common.config.schema import Architecture, DataConfig
from fedspike.common.data.kinds import KINDS
from fedspike.common.data.request import Request
from fedspike.common.data.sources import load_dataset, load_test_set
from fedspike.common.data.tables import sheet
from fedspike.common.errors import InputWarning
from fedspike.common.hardware import Hardware
from fedspike.common.scoring import inputs
from fedspike.common.snn.spec import ModelSpec, Signal

pytestmark = pytest.mark.filterwarnings("error")

ROWS = np.arange(60)
NOON = datetime(2024, 1, 31, 12)


def swing(rate=50, rows=60, channels=2):
    return (np.sin(2 * np.pi * 4 * np.arange(rows)[:, None] / rate + np.arange(channels)) + 1).round(3)


def lines(*columns, delimiter=","):
    return [delimiter.join(map(str, row)) for row in zip(*columns, strict=True)]


X, Y = swing().T
BODY = lines(X, Y)


def write(content, name="a.csv", encoding="utf-8"):
    Path(made(name)).write_bytes("".join(f"{line}\n" for line in content).encode(encoding))
    return Path(name)


def cut(*files, **settings):
    reader = KINDS["series"].reader(files, Request.of(DataConfig(kind="series", **settings)))
    pieces = [piece for file in files for piece in reader.pieces(file)]
    return np.stack([piece.sample for piece in pieces]), reader, pieces


def is_the_swing(found):
    return found.shape == (1, 60, 2) and (found[0] == swing().astype(np.float32)).all()


def model(columns=("x", "y"), **signal):
    signal = Signal(kind="series", columns=columns, **{"rate": 50, "by_values": True, **signal})
    architecture = Architecture(name="conv1d", timesteps=60, encoding="direct")
    return ModelSpec(architecture=architecture, image_shape=(60, 2), classes=("a", "b"), signal=signal)


def prepared(file, spec):
    return next(inputs.read([file], Request.for_model(DataConfig(), spec)))[1].numpy()


@pytest.mark.parametrize(
    ("heading", "cells", "rate"),
    [
        ("Zeit", ROWS / 50, 50),
        ("時間", 20 * ROWS + ROWS % 2, 50),
        ("tick", 20_000 * ROWS, 50),
        ("unix", 1_700_000_000 + 60 * ROWS, 0.0167),
        ("uptime", 10**12 + 20_000_000 * ROWS, 50),
        ("Tiempo (ms)", ROWS, 1000),
        ("Horodatage", [(NOON + timedelta(seconds=row / 50)).isoformat() + "+02:00" for row in ROWS], 50),
        ("timestamp", 1_700_000_000 + ROWS // 10, 10),
        ("time", 5000 + ROWS, 1000),
        ("ticks", (65_000 + 20 * ROWS) % 2**16, 50),
        ("ms", (500 + 20 * ROWS) % 1000, 50),
        ("Uhr", [f"{NOON + timedelta(hours=12, seconds=row / 50 - 0.5):%H:%M:%S:%f}" for row in ROWS], 50),
        ("Empfang", 5000 + 20 * ROWS - 25 * (ROWS % 4 == 2), 50),
        ("n", ROWS, None),
        ("seq", (ROWS + 230) % 256, None),
        ("nibble", ROWS % 16, None),
        ("packet", ROWS // 4, None),
        ("odometer", np.cumsum(X**4).round(3), None),
        ("", ROWS * 23 % 60, None),
        ("device", ["left wrist"] * 60, None),
        ("sensor_id", [7] * 60, None),
        ("notes", [""] * 60, None),
    ],
)
def test_a_column_that_only_rises_or_says_nothing_is_no_channel(heading, cells, rate):
    found, reader, _ = cut(write([f"{heading},x,y", *lines(cells, X, Y)]))
    assert is_the_swing(found)
    assert reader.signal.rate == (rate and pytest.approx(rate, rel=0.01))


@pytest.mark.parametrize("heading", ["T7", "t", "time of flight", "sample", "index", "Id", "activity", "target"])
def test_a_column_that_swings_is_a_channel(heading):
    assert is_the_swing(cut(write([f"time,{heading},y", *lines(ROWS / 50, X, Y)]))[0])


def test_a_rising_column_is_a_channel_if_it_is_named_or_swings_in_another_file():
    rising, other = write(["x,y", *lines(ROWS / 4, Y)]), write(["x,y", *BODY], "b.csv")
    assert cut(rising)[1].signal.columns == ("y",)
    assert cut(rising, columns=("x", "y"))[0].shape == (1, 60, 2)
    assert cut(rising, other)[1].signal.columns == ("x", "y")


@pytest.mark.parametrize("cells", [ROWS // 30, (7.3 * ROWS + 300 + X).round(1) % 360, 90 - ROWS // 9, 0 * ROWS + 21])
def test_a_switch_an_angle_a_battery_and_a_steady_temperature_are_channels(cells):
    files = [write(["x,y,z", *lines(X, Y, cells)], f"{name}.csv") for name in "abc"]
    assert cut(*files)[1].signal.columns == ("x", "y", "z")


def test_a_number_for_the_class_or_the_person_is_no_channel():
    rows = (f"{person},{'ab'[label]},{line},{label}" for person, label in np.ndindex(3, 2) for line in BODY)
    assert cut(write(["Proband,label,x,y,Klasse", *rows]))[1].signal.columns == ("x", "y")


def test_a_second_label_is_no_channel():
    content = ["activity,activity_id,session,trial,x,y", *(f"sit,3,1,2,{line}" for line in BODY)]
    assert is_the_swing(cut(write(content))[0])


@pytest.mark.parametrize(
    "content",
    [
        ["# logger 1.0, range: 4 g", "#", "x,y", *BODY[:30], "# battery low", *BODY[30:], "// end"],
        ["%OpenBCI Raw Data", "%Sample Rate = 50 Hz", "x, y", *lines(X, Y, delimiter=", ")],
        ["Device: wrist", "Rate,50", "", "x,y", "g,g", *BODY],
        ["Exported by,Logger,", ",,", "time,x,y", *lines(ROWS / 50, X, Y)],
        ["# x y", *lines(X, Y, delimiter="   ")],
        ["Starting...", "ready", "x\ty", *lines(X, Y, delimiter="\t")],
        ["sep=;", "x;y", *(line.replace(".", ",") for line in lines(X, Y, delimiter=";"))],
        ["x,y", *(f'"{x}","{y}"'.replace(".", ",") for x, y in swing())],
        ["x,y", *(f"{line};" for line in BODY)],
        ["x,y", *(f"{line}," for line in BODY)],
        ["x,y\r\r", *(f"{line}\r\r" for line in BODY)],
        ["0,1", *BODY],
        ["98", *BODY, "End of recording"],
        ["time_ms,x,y", *lines(20 * ROWS, X, Y)[::-1]],
        [f"10:15:{row / 50:06.3f} -> {line}" for row, line in enumerate(BODY)],
        [f"[10:15:{row / 50:06.3f}] {line}" for row, line in enumerate(["x y", *lines(X, Y, delimiter=" ")])],
        lines([NOON + timedelta(seconds=row / 50) for row in ROWS], X, Y),
        lines(ROWS, X, Y, 5000 + 20 * ROWS),
        ["time,x,y", *lines(ROWS / 50, X, Y)[::-1]],
    ],
)
def test_a_table_gives_the_same_readings_however_it_was_written(content, monkeypatch):
    monkeypatch.setattr(sheet, "BLOCK_CELLS", 50)
    assert is_the_swing(cut(write(content))[0])


def test_a_note_may_have_several_lines():
    assert is_the_swing(cut(write(["note,x,y", *(f'"one,\ntwo",{line}' for line in BODY)]), columns=("x", "y"))[0])


def test_a_late_letter_of_another_encoding_and_a_label_like_a_comment_are_read():
    rows = [f"{label},{line}" for label in ("1", "#", "A") for line in BODY * 40] + [f"é,{line}" for line in BODY]
    labels = [piece.label for piece in cut(write(["label,x,y", *rows], encoding="cp1252"), window=60)[2]]
    assert labels == ["1"] * 40 + ["#"] * 40 + ["A"] * 40 + ["é"]


@pytest.mark.parametrize(
    "content",
    [
        ["x,y", *[*BODY, ""] * 3],
        ["x,y", *[*BODY, ",", " "] * 3],
        ["x,y", *BODY] * 3,
        ["x,y", *[*BODY, "---"] * 3],
        ["Zeit,x,y", *lines(ROWS / 50, X, Y) * 3],
        ["n,x,y", *lines(ROWS, X, Y) * 3],
        ["id,x,y", *(f"{number},{line}" for number in (5, 3, 9) for line in BODY)],
        ["time,x,y", *(line for start in (0, 3, 6) for line in lines(start + ROWS / 50, X, Y))],
        ["subject,x,y", *(f"{owner},{line}" for line in BODY for owner in (1, 2, 3))],
        ["ts,user,x,y", *(f"{row},{own},{BODY[row]}" for part in np.split(ROWS, 3) for own in "abc" for row in part)],
    ],
)
def test_each_capture_is_one_sample(content):
    found, _, pieces = cut(write(content))
    assert len({piece.recording for piece in pieces}) == len(found) == 3
    assert all(is_the_swing(own[None]) for own in found)


@pytest.mark.parametrize(("rows", "apart"), [(4, 1), (10, 0), (20, 1), (5, 0.01)])
def test_bursts_are_no_gaps_but_a_gap_between_them_is(rows, apart):
    times = 1_700_000_000_000 + 20 * rows * (ROWS // rows) + apart * (ROWS % rows)
    found, reader, _ = cut(write(["timestamp,x,y", *lines(times, X, Y), *lines(times + 9000, X, Y)]))
    assert (len(found), is_the_swing(found[1:]), reader.signal.rate) == (2, True, 50)


def test_a_tables_folds_and_recordings_reach_its_samples():
    content = ["fold,trial,x,y", *(f"{trial % 2},t{trial},{line}" for trial in range(3) for line in BODY)]
    found, _, pieces = cut(write(content))
    assert (found.shape[2], [piece[-2:] for piece in pieces]) == (2, [("t0", "0"), ("t1", "1"), ("t2", "0")])


WAVES = np.sin(np.arange(40) / 3 + np.random.default_rng(0).uniform(0, 6, (60, 1))).round(3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (["x,y", BODY[0]], "only one row"),
        ([",".join(map(str, X))], "only one row"),
        ([",".join([*(f"v{n}" for n in range(40)), "label"]), *lines(*WAVES.T, ROWS // 20)], "recording in each row"),
        (["x,y,label", *lines(X, Y, ROWS % 3)], "recording in each row"),
        (lines(*WAVES.T), "recording in each row"),
        (lines(ROWS, *WAVES.T), "recording in each row"),
        (lines(*(WAVES[0] + np.random.default_rng(0).normal(0, 0.1, WAVES.shape)).T), "recording in each row"),
        (["time,node,x,y", *lines(ROWS / 50, ROWS % 2, X, Y)], "take turns in the column node"),
        (["device_id,x,y", *lines(ROWS**2 // 7 % 3, X, Y)], "take turns in the column device_id"),
        (["time,Proband,x,y", *lines(ROWS // 3, ROWS % 3, X, Y)], "take turns in the column Proband"),
        (["sensor,x,y", *lines(["acc", "gyro"] * 30, X, Y)], "the column sensor holds words"),
        (["time,x,y", *lines(1_700_000_000 + ROWS * 23 % 60, X, Y)], "out of order"),
        (["time,x,y", *lines(ROWS * 23 % 60 / 50, X, Y)], "out of order"),
        (["Zeit,x,y", *lines(ROWS / 50, X, Y)[::-1]], "out of order"),
        (["node,x,y", *lines([1, 2, 3, 3, 1, 2, 2, 1, 3, 1, 3, 2] * 5, X, Y)], "take turns in the column node"),
        (["1700000000,1700000000", "50,50", *BODY], "starts with a time"),
        (lines(["walk"] * 60, X, Y), "has no headings"),
        (["# a comment", "x,y", *BODY[:9], "", "0.5,oops", *BODY], "line 13: the column y has 'oops'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        cut(write(content))


def test_a_recording_in_each_row_is_seen_though_the_first_table_is_at_rest():
    with pytest.raises(InputError, match="recording in each row"):
        cut(write(lines(*np.random.default_rng(0).random((40, 60)))), write(lines(*WAVES.T), "b.csv"))


def test_many_channels_are_no_recording_in_a_row():
    assert cut(write(lines(*swing(channels=32).T)))[0].shape == (1, 60, 32)


def at_rate(rate, name="a.csv", unit=1, level=0):
    values = swing(rate, round(1.2 * rate)) + level
    return write(["time,x,y", *lines(unit * np.arange(len(values)) / rate, *values.T)], name)


@pytest.mark.parametrize(("rate", "unit"), [(100, 1), (40, 1000), (80, 1e6), (1250, 1e6)])
def test_a_model_gets_a_recording_at_its_own_rate(rate, unit):
    found = prepared(file := at_rate(rate, "d/a/1.csv", unit, level=1e4), model())
    assert np.abs(found[0] - 1e4 - swing())[5:-5].max() < 0.03
    at_rate(50, "d/b/1.csv")
    assert (load_test_set(DataConfig(source="d"), model()).values[0] == found[0]).all()
    assert (cut(file, rate=50)[0] == found).all()


def test_training_takes_the_usual_rate_and_what_it_cannot_hold_is_filtered_out():
    hum = np.sin(2 * np.pi * 90 * np.arange(240) / 200)
    fast = write(["time,x,y", *lines(np.arange(240) / 200, hum, hum)], "fast.csv")
    found, reader, _ = cut(fast, at_rate(50), at_rate(51, "b.csv"), window=60)
    assert (reader.signal.rate, is_the_swing(found[1:2]), np.abs(found[0, 5:-5]).max() < 0.05) == (51, True, True)
    assert reader.said() == ["Resampled 1 recordings of another rate to 51 Hz."]


def test_a_rate_that_is_far_too_low_is_refused():
    with pytest.raises(InputError, match="1 Hz, too far from 50 Hz"):
        prepared(write(["time (s),x,y", *lines(ROWS, X, Y)]), model())


@pytest.mark.parametrize(("trained", "given"), [(1, 9.81), (9.81, 1)])
def test_readings_in_another_unit_are_said(trained, given):
    spec, said = model(mean=(2 * trained,) * 2, std=(0.7 * trained,) * 2), []
    prepared(write(["x,y", *lines(*(trained * (swing() + 1)).T)], "d/a/1.csv"), spec)
    with pytest.warns(InputWarning, match="far outside the model's scale: channel x"):
        prepared(write(["x,y", *lines(*(given * (swing() + 1)).T)], "d/b/1.csv"), spec)
    load_test_set(DataConfig(source="d"), spec, said.append)
    assert "far outside" in str(said)


def test_a_device_resamples_its_recordings_to_the_models_rate():
    at_rate(100, "d/a/1.csv")
    (found,) = Device("d", Path("out"), Hardware("cpu")).training_data(0, model(), "").values
    assert np.abs(found - swing())[5:-5].max() < 0.03


def test_a_training_set_that_mixes_units_is_refused():
    for number, unit in enumerate([1, 1, 9.81] * 4):
        write(["x,y,z", *lines(unit * (X - 1), unit * (Y - 1), unit * X)], f"d/{number % 2}/{number}.csv")
    with pytest.raises(InputError, match=r"0\.csv in g and .*2\.csv in m/s²"):
        load_dataset(DataConfig(source="d"))
    assert load_dataset(DataConfig(source="d", columns=("x", "y", "z"))).sample_shape == (60, 3)


def test_a_stored_run_and_its_model_go_by_the_headings_alone():
    rows = lines(ROWS // 30 * 900 + ROWS, ROWS, X, Y)
    found, reader, _ = cut(write(["time,epoch,T7,y", *rows[:9], "", *rows[9:]]), read_by="headings")
    assert (found.shape, reader.signal) == ((2, 30, 2), Signal(kind="series", columns=("epoch", "y")))
    found = prepared(write(lines(ROWS, Y)), model((), rate=None, by_values=False))
    assert np.array_equal(found[0].T, np.float32([ROWS, Y]))


def test_a_table_that_does_not_fit_in_memory_is_named(monkeypatch):
    monkeypatch.setattr(sheet, "_cells", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(InputError, match="does not fit in the memory"):
        load_dataset(DataConfig(source=str(write(["x,y,label", *lines(X, Y, ROWS // 30)]))))
