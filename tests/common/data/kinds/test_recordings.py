"""Series, audio and events, as people really save them."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from signals import EVENT, blob, lay_out, made, read, tone

import fedspike
from fedspike import InputError, plugin
from fedspike.common.config.schema import DataConfig
from fedspike.common.data import disk
from fedspike.common.data.damage import Damage
from fedspike.common.data.kinds import KINDS
from fedspike.common.data.model_spec import spec_of
from fedspike.common.data.request import Request
from fedspike.common.data.sources import decoding, load_dataset, read_source
from fedspike.common.data.split.partition import assign_owners, following_owners


def samples_in(file, kind, **settings):
    reader = KINDS[kind].reader([Path(file)], Request.of(DataConfig(kind=kind, **settings)))
    return np.stack([piece.sample for piece in reader.pieces(Path(file))]), reader.said()


def frames_of(file):
    return samples_in(file, "audio", seconds=0.3)[0][0]


@pytest.mark.parametrize(("kind", "shape"), [("audio", (50, 40)), ("series", (24, 2)), ("events", (6, 2, 8, 12))])
def test_the_kind_follows_from_the_files_and_a_list_gives_what_the_folders_do(kind, shape):
    root = lay_out(kind, "d", each=5)
    data = read(root, kind=kind if kind == "events" else None)  # an .npy file may hold anything
    assert (data.kind, data.sample_shape, data.classes) == (kind, shape, ("a", "b"))
    assert set(data.train.owners) == set("xyz")
    lines = [f"{path.relative_to(root)},{path.parts[-3]},{path.parts[-2]}" for path in root.glob("*/*/*")]
    (root / "list.csv").write_text("\n".join(["file,label,owner", *lines]))
    for source in (root, root / "list.csv"):
        assert read(source, kind=kind).fingerprint() == data.fingerprint()


@pytest.mark.parametrize(
    ("name", "rate", "options", "channels"),
    [
        ("a.wav", 16000, {"subtype": "PCM_24"}, 1),
        ("a.wav", 16000, {"subtype": "FLOAT"}, 2),
        ("a.wav", 44100, {"format": "WAVEX"}, 2),
        ("a.flac", 8000, {}, 1),
        ("a.ogg", 48000, {}, 1),
    ],
)
def test_a_sound_gives_the_same_frames_however_it_was_saved(name, rate, options, channels):
    soundfile.write("plain.wav", tone(1000), 16000)
    soundfile.write(name, np.tile(tone(1000, rate)[:, None], channels), rate, **options)
    plain, found = frames_of("plain.wav"), frames_of(name)
    loud = plain > plain.max() - 25
    assert np.abs(found - plain)[loud].max() < 0.5
    assert plain[25].argmax() == 13  # 1,000 Hz is 1,000 mel, and band k is centred on 31.7 + 68.5·(k + 1)


def test_a_short_sound_is_padded_and_a_long_one_keeps_its_loudest_stretch():
    soundfile.write("short.wav", [0.5], 16000)
    soundfile.write("plain.wav", tone(1000), 16000)
    soundfile.write("long.wav", np.pad(tone(1000), (20_000, 3000)), 16000)
    assert frames_of("short.wav").max(1).argmax() in (24, 25)
    assert frames_of("long.wav").max(1).argmax() == frames_of("plain.wav").max(1).argmax()


def test_a_speaker_in_a_files_name_is_its_owner():
    for label, number in np.ndindex(2, 5):
        soundfile.write(made(f"d/{label}/s{number % 2}_nohash_{number}.wav"), tone(500), 8000)
    assert set(read("d").train.owners) == {"s0", "s1"}


def test_no_window_crosses_a_label_an_owner_a_split_or_a_gap_in_time():
    stretches = [("sit", "ann", "train", 0), ("run", "ann", "train", 0), ("run", "bob", "train", 0)]
    stretches += [("run", "bob", "train", 900), ("run", "bob", "test", 900)]
    lines = ["time;subject;level;activity;split"]
    for number, (label, owner, split, leap) in enumerate(stretches):
        lines += [f"{10 * number + row + leap};{owner};{number},5;{label};{split}" for row in range(10)]
    Path("log.csv").write_text("\r\n".join(lines), encoding="utf-16")
    data = read("log.csv", window=4)
    assert data.train.values.tolist() == [[[number // 2 + 0.5]] * 4 for number in range(8)]
    assert data.test.values.tolist() == [[[4.5]] * 4] * 2
    assert (data.train.labels.tolist(), data.signal.columns) == ([1, 1, 0, 0, 0, 0, 0, 0], ("level",))
    assert data.train.owners.tolist() == ["ann"] * 4 + ["bob"] * 4
    assert "1 gaps in the time column" in data.skipped[0]
    assert len(read("log.csv", window=4, stride=2).train) == 16
    with pytest.raises(InputError, match="windows overlap"):
        read("log.csv", window=4, stride=2, validation=0.2, hold_out="samples")


@pytest.mark.parametrize(
    ("heading", "clock"),
    [
        ("ts", "{minute}{second:02}"),
        ("time", "2024-01-31T12:0{minute}:{second:02}Z"),
        ("time", "12:0{minute}:{second:02}.020"),
        ("time", "0{minute}:{second:02},5"),
        ("time", "31/01/2024 1:0{minute}:{second:02} PM"),
        ("date;time", "2024-01-31;12:0{minute}:{second:02}"),
    ],
)
def test_a_gap_is_seen_however_the_time_is_written(heading, clock):
    lines = [f"{clock.format(minute=minute, second=second)};{minute}" for minute, second in np.ndindex(2, 6)]
    Path("a.csv").write_text("\n".join([f"{heading};x", *lines]))
    found, (said,) = samples_in("a.csv", "series", window=4)
    assert (found[..., 0].tolist(), found.shape[2], said[:6]) == ([[0] * 4, [1] * 4], 1, "1 gaps")


def test_times_that_cannot_be_read_are_said():
    Path("a.csv").write_text("time,x\nnoon,1\nlater,2\n")
    assert "times that cannot be read" in samples_in("a.csv", "series")[1][0]


def test_blank_labels_are_refused_and_blank_owners_are_said():
    stretches = [("sit", "ann"), ("run", "bob"), ("", "bob"), ("sit", "")]
    Path("a.csv").write_text("label,subject,x\n" + "".join(f"{label},{owner},0.5\n" * 20 for label, owner in stretches))
    with pytest.raises(InputError, match="marker for samples without a label"):
        read("a.csv", kind="series", window=4)
    said = []
    load_dataset(DataConfig(source="a.csv", kind="series", window=4, skip_classes=("",)), said.append)
    assert "5 of 15 samples have no owner" in str(said)


@pytest.mark.parametrize("name", ["a/x/0.csv", "b/y/3.csv"])
@pytest.mark.parametrize("spoil", [lambda old: old[:-30], lambda old: b"", lambda old: old[:13], lambda old: bytes(99)])
def test_a_device_skips_a_damaged_table(name, spoil):
    file = (root := lay_out("series", "d", each=4)) / name
    file.write_bytes(spoil(file.read_bytes()))
    source = read_source(replace(Request.of(DataConfig(source=str(root))), damage=(damage := Damage())))
    assert (len(source.parts["train"]), list(damage.found)) == (23, [file])


def test_columns_go_by_their_headings():
    Path("a.csv").write_text("T,extra,X\n1,7,2\n3,7,4\n")
    assert samples_in("a.csv", "series", columns=("x", "T"))[0].tolist() == [[[2, 1], [4, 3]]]
    found, said = samples_in("a.csv", "series", columns=("x",), window=5)
    assert (found.ravel().tolist(), "shorter than a window" in said[0]) == ([2, 4, 4, 2, 2], True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,z\n1,2\n", "no column called y"),
        ("x,y\n1,2\n3,\n", "line 3: the column y has a gap"),
        ("x,y\n1,NaN\n", "line 2: the column y has 'NaN'"),
        ("x,y\n1,2\n3\n", "line 3 does not have the 2 cells"),
        ("x,y,y\n1,2,3\n", "several columns called y"),
        ("x,y\n", "has no readings"),
    ],
)
def test_a_faulty_table_is_named(text, cause):
    Path("a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        samples_in("a.csv", "series", columns=("x", "y"))


def test_every_event_lands_in_one_frame_and_a_stray_does_not_set_the_size():
    events = blob(False, np.random.default_rng(0))
    np.save("a.npy", np.append(events, np.array([(3000, 2, 5, True)], EVENT)))
    packed = events["p"].astype(int) << 23 | events["t"]
    np.stack([events["x"], events["y"], packed >> 16, packed >> 8, packed], 1).astype(np.uint8).tofile("a.bin")
    (frames,), said = samples_in("a.npy", "events", frames=3)
    assert (frames.shape, said) == ((3, 2, 8, 12), ["Dropped 1 events that lie outside the sensor of 8×12."])
    assert frames.sum((2, 3)).sum(0).tolist() == [(~events["p"]).sum(), events["p"].sum()]
    assert frames[0].sum() == (events["t"] - events["t"][0] < np.ptp(events["t"]) / 3).sum()
    assert (samples_in("a.bin", "events", frames=3)[0] == frames).all()
    np.save("one.npy", events[:1])
    assert samples_in("one.npy", "events", sensor=(8, 12))[0].sum() == 1
    with pytest.raises(InputError, match="not from a sensor of 8×6"):
        samples_in("a.bin", "events", sensor=(8, 6))


@pytest.mark.parametrize(
    ("name", "kind", "content", "cause"),
    [
        ("a.aedat4", "events", b"#!AER-DAT2.0\r\n", "is AEDAT 2 by its header"),
        ("a.aedat", "events", b"#!AER-DAT4.0\r\n", "not a readable recording"),
        ("a.bin", "events", b"1234567", "five bytes"),
        ("a.bin", "events", b"", "holds no events"),
        ("a.npy", "events", pickle.dumps([1]), "not a readable array"),
        ("a.wav", "audio", b"RIFF", "not a readable recording"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(name, kind, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        samples_in(name, kind)


def test_heidelbergs_files_give_classes_speakers_and_splits():
    for part, count in (("train", 6), ("test", 2)):
        with h5py.File(made(f"shd/shd_{part}.h5"), "w") as file:
            times = file.create_dataset("spikes/times", (count,), h5py.vlen_dtype(np.float16))
            units = file.create_dataset("spikes/units", (count,), h5py.vlen_dtype(np.uint16))
            for number in range(count):
                times[number], units[number] = np.linspace(0, 0.8, 700 + number), np.arange(700 + number) % 700
            file["labels"], file["extra/speaker"] = np.arange(count) % 2, np.arange(count) // 2
            file["extra/keys"] = [b"null", b"zwei"]
    data = read("shd")
    assert (data.sample_shape, data.classes, len(data.test)) == ((50, 700), ("null", "zwei"), 2)
    assert data.train.values.sum((1, 2)).tolist() == list(range(700, 706))
    assert data.train.owners.tolist() == list("001122")


def test_a_tonic_dataset_is_taken_by_its_interface():
    class Tonic(list):
        sensor_size, classes = (16, 8, 2), ("left", "right")

    pairs = Tonic((blob(not number % 2, np.random.default_rng(number)), number % 2) for number in range(4))
    plugin.dataset("tonic")(lambda: {"train": pairs, "test": pairs})
    data = read("plugin:tonic", kind="events")
    assert (data.sample_shape, data.classes, data.train.labels.tolist()) == ((6, 2, 8, 16), Tonic.classes, [0, 1, 0, 1])


@pytest.mark.parametrize("framed", [False, True])
def test_tonics_shd_has_bytes_for_classes_and_an_axis_for_its_one_polarity(framed):
    class Shd(list):
        sensor_size, classes = (700, 1, 1), np.array([b"zero", b"null"])

    events = np.array([(0, 3, 1), (9, 699, 1)], [("t", int), ("x", int), ("p", int)])
    plugin.dataset("shd")(
        lambda: Shd((np.ones((50, 1, 700), "i2") if framed else events, n % 2) for n in np.arange(10))
    )
    data = read("plugin:shd", kind="events")
    assert (data.sample_shape, data.classes) == ((50, 700), ("null", "zero"))


@pytest.mark.parametrize(
    ("kind", "given", "shape"),
    [
        ("series", (9, 3), (9, 3)),
        ("events", (4, 2, 5, 5), (4, 2, 5, 5)),
        ("audio", (7, 8), (7, 8)),
        ("audio", (1600,), (50, 40)),
    ],
)
def test_arrays_keep_their_values_and_a_gap_is_named(kind, given, shape):
    x = np.random.default_rng(0).integers(3, size=(10, *given)).astype(np.float64)
    np.savez("a.npz", x_train=x, y_train=np.arange(10) % 2)
    data = read("a.npz", kind=kind)
    assert data.sample_shape == shape
    assert given != shape or (data.train.values == x[:8]).all()
    x[3].flat[-1] = np.nan
    np.savez("a.npz", x_train=x, y_train=np.arange(10) % 2)
    with pytest.raises(InputError, match=re.escape("x_train[3] in a.npz has nan")):
        read("a.npz", kind=kind)


@pytest.mark.parametrize("source", ["folder", "arrays", "images"])
def test_data_that_is_too_large_for_memory_stays_on_disk(monkeypatch, source):
    path, kind = lay_out("series", "d", each=5), "series"
    if source == "arrays":
        np.savez(path := "a.npz", x_train=np.arange(600.0).reshape(20, 10, 3), y_train=np.arange(20) % 2)
    elif source == "images":
        from pictures import lay_out as lay_out_images

        lay_out_images("i/{label}/{n}.png")
        path, kind = "i", "image"
    whole = read(path, kind=kind)
    monkeypatch.setattr(disk, "most_in_memory", lambda: 100)
    monkeypatch.setattr(decoding, "CACHE_FROM", 1)
    for _ in ("decoded", "from the cache"):
        data = read(path, kind=kind)
        assert isinstance(data.train.values, disk.OnDisk)
        assert data.fingerprint() == whole.fingerprint()
    assert (
        np.asarray(pickle.loads(pickle.dumps(data.train[np.array([3, 1])])).values) == whole.train.values[[3, 1]]
    ).all()


def test_a_private_run_takes_its_scaling_from_the_test_set():
    x = np.tile([[1.0, 500], [3, 700]], (10, 2, 1))
    np.savez("a.npz", x_train=x, y_train=np.arange(10) % 2, x_test=2 * x, y_test=np.arange(10) % 2)
    data = read("a.npz", kind="series")
    plain, private = (
        spec_of(fedspike.load_config("sensors", *own), data).signal for own in ([], ["privacy.epsilon=4"])
    )
    assert (plain.mean, plain.std, private.mean, private.std) == ((2, 600), (1, 100), (4, 1200), (2, 200))
    served = replace(data, train=data.train[:0], signal=plain)  # the test.npz of `fedspike partition`
    assert spec_of(fedspike.load_config("sensors", "privacy.epsilon=4"), served).signal == private


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sensors"], ("owner", 3, 3)),
        (["sensors", "federation.per_round=50"], ("owner", 3, 3)),
        (["sensors", "federation.clients=12"], ("dirichlet", 12, 5)),
        (["quickstart", "partition.scheme=iid"], ("iid", 20, 4)),
        (["quickstart", "partition.scheme=owner"], ("owner", 3, 3)),
        (["quickstart", "partition.scheme=owner", "federation.clients=7"], ("owner", 7, 4)),
    ],
)
def test_the_clients_follow_the_owners_unless_the_user_says_otherwise(words, expected):
    config = following_owners(fedspike.load_config(*words), read(lay_out("series", "d", each=2)))
    assert (config.partition.scheme, config.federation.clients, config.federation.per_round) == expected


def test_an_owner_whose_samples_all_went_to_validation_is_no_client():
    data = read(lay_out("series", "d", each=2))
    names = np.arange(len(data.train)).astype(str)
    data = replace(data, train=replace(data.train, owners=names))
    config = following_owners(fedspike.load_config("sensors", "data.validation=0.5"), data)
    assert config.federation.clients == (assign_owners(data.train, config) >= 0).sum() < len(names)
