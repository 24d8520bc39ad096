import csv
import json
import os

import pytest
import yaml
from helpers import ROOT, model_bytes, settings, wait_for, wait_for_rounds

import fedspike
from fedspike.common.config.loading import to_yaml, with_settings
from fedspike.common.errors import InputError
from fedspike.sim.sweep import costs, published, running, tables
from fedspike.sim.sweep.intervals import mean_and_margin
from fedspike.sim.sweep.plan import SWEEPS, _stored_names, read_sweep

PAIRED = "seeds: [0, 1, 2]\ngrid:\n  partition.alpha: [0.1]\n  loss.name: [ce, sdfil]\nbaseline:\n  loss.name: ce\n"
SPY = """
import os, signal
from fedspike import plugin

@plugin.loss("aot")  # a built-in's name
def spy(logits, labels, spikes):
    with open("calls", "a") as file:
        print(os.getpid(), len(logits), file=file)
    if len(logits) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return logits.square().mean()
"""
SHARED = """
loss.name: aot
grid:
  run:
    first: {plugins: mine.py, model.timesteps: 2}
    built-in: {model.timesteps: 3}
    dies: {plugins: mine.py, model.timesteps: 4}
    last: {plugins: mine.py, model.timesteps: 5}
"""


def plan(tmp_path, text, *overrides):
    (tmp_path / "sweep.yaml").write_text(text)
    return read_sweep("sweep.yaml", None, overrides)


def rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_axes_of_one_key_and_of_several(tmp_path):
    text = """
extends: edge
train: {lr: 0.2}
seeds: [3, 4]
grid:
  noise: {strength: [0, 1.5]}
  size:
    as it is: {}
    v1.5: {federation: {clients: 9, per_round: 2}}
"""
    cells = plan(tmp_path, text, "train.epochs=7").cells
    assert [tuple(cell.labels.values()) for cell in cells] == [
        (a, b) for a in ("0", "1.5") for b in ("as it is", "v1.5")
    ]
    last = cells[3].configs[1]
    assert (last.seed, last.noise.strength, last.federation.clients, last.train.lr, last.train.epochs) == (
        4,
        1.5,
        9,
        0.2,
        7,
    )
    assert cells[0].configs[0].federation.clients == 3
    (narrowed,) = plan(tmp_path, text, "train.epochs=7", "size=v1.5", "noise.strength=1.5", "seeds=4").cells
    assert narrowed.folder(narrowed.configs[0], tmp_path) == cells[3].folder(last, tmp_path)


def test_a_dict_means_what_a_file_of_the_same_means(tmp_path):
    text = "seeds: [1, 2]\ndata.source: my.npz\ngrid: {train.lr: [0.1, 0.2], way: {old: {}, new: {loss.name: ce}}}"
    assert read_sweep(yaml.safe_load(text)) == plan(tmp_path, text)
    with pytest.raises(InputError, match=r"in the grid of the dict. Did you mean train.lr"):
        read_sweep({"grid": {"train.lrr": [1]}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("grid: {train.lrr: [1]}", "Did you mean train.lr?"),
        ("grid: {a: {b: {train.lrr: 1}}}", "Did you mean train.lr?"),
        ("grid: {federation.per_round: [4, 99]}", "at federation.per_round=99: federation.per_round is 99"),
        ("grid: {train.lr: [1, 1]}", "each once"),
        ("grid: {train.lr: []}", "one or more"),
        ("grid: [a]", "must hold indented"),
        ("grid: {seed: [1, 2]}", "List them as"),
        ("seeds: [1, 01]", "one seed twice"),
        ("grid: {train.lr: [1], a: {b: {train.lr: 2}}}", "on two axes"),
        ("grid: {train.lr: [1]}\nbaseline: {train.lr: 2}", "baseline"),
        ("published: 4", "tables: 1, 2, 3, 5, 6"),
        (f"seeds: {list(range(101))}\ngrid: {{train.epochs: {list(range(1, 101))}}}", "the limit for a sweep"),
    ],
    ids=range(12),
)
def test_a_bad_sweep_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        plan(tmp_path, text)


@pytest.mark.parametrize("table", ["1", "2", "3", "5", "6"])
@pytest.mark.parametrize("base", [None, "fast-cifar10"])
def test_each_shipped_table_covers_every_published_value(table, base):
    expected = sorted(float(row["accuracy"]) for row in rows(published.FILE) if row["table"] == table)
    cells = read_sweep(f"sdfil-table-{table}", base).cells
    assert sorted(100 * cell.published for cell in cells) == pytest.approx(expected)
    assert {cell.configs[0].model.width for cell in cells} == {0.5 if base else 1}


def test_a_published_value_follows_its_cell_even_to_a_local_copy_of_the_data():
    narrow = "partition.alpha=0.25", "federation.per_round=5", "noise.strength=1", "data.source=cifar.npz"
    assert [cell.published for cell in read_sweep("sdfil-table-2", None, narrow).cells] == [0.5732, 0.6246]
    assert read_sweep("sdfil-table-2", None, ["data.source=mnist"]).cells[0].published is None
    assert len(read_sweep(str(ROOT / "examples/priors.yaml")).cells) == 16


def test_a_run_is_known_by_its_settings_and_its_plugins_text(tmp_path):
    def folder(text, code):
        (tmp_path / "mine.py").write_text(code)
        (cell,) = plan(tmp_path, f"plugins: mine.py\n{text}").cells
        _stored_names.cache_clear()
        return cell.folder(cell.configs[0], tmp_path)

    (first := folder("grid: {a: {old: {train.lr: 0.3}}}", "x = 1")).mkdir(parents=True)
    assert folder("train.lr: 0.3", "x = 1") == first != folder("grid: {a: {old: {train.lr: 0.3}}}", "x = 2")


@pytest.mark.parametrize(
    ("freedom", "quantile"), [(1, 12.7062), (2, 4.3027), (4, 2.7764), (30, 2.0423), (1000, 1.9623)]
)
def test_t_quantiles(freedom, quantile):
    one_outlier = [freedom + 1] + [0] * freedom  # its mean and its standard error are both 1
    assert mean_and_margin(one_outlier) == pytest.approx((1, quantile), abs=1e-4)


def test_means_intervals_and_paired_differences(tmp_path, train):
    sweep, real = plan(tmp_path, PAIRED), train()
    for cell, accuracies in zip(sweep.cells, ([0.5, 0.6, 0.7], [0.51, 0.63]), strict=True):
        for config, accuracy in zip(cell.configs, accuracies, strict=False):
            folder = cell.folder(config, tmp_path)
            folder.mkdir(parents=True)
            (folder / "config.yaml").write_text(to_yaml(with_settings(config, {"federation.rounds": 3})))
            (folder / "metrics.jsonl").write_bytes((real / "metrics.jsonl").read_bytes())
            changes = {"accuracy": accuracy, "classes": ["=1+1", "<b>x</b>"], "class_accuracy": [1, None]}
            (folder / "summary.json").write_text(json.dumps(json.loads((real / "summary.json").read_text()) | changes))
    table = [
        [cell.strip() for cell in line.split("|")[2:-1]] for line in tables.write_tables(sweep, tmp_path).splitlines()
    ]
    assert table[2:] == [["ce", "3", "60.00 ± 24.84", ""], ["sdfil", "2 of 3", "57.00 ± 76.24", "+2.00 ± 12.71"]]
    assert r"0.1 & sdfil & 2 of 3 & 57.00 $\pm$ 76.24 & +2.00 $\pm$ 12.71 \\" in (tmp_path / "table.tex").read_text()
    assert r"$\pm$ a 95\% interval.}" in (tmp_path / "table.tex").read_text()
    assert (tmp_path / "table.md").read_text().endswith("|\n\nMeans over seeds, ± a 95% interval.\n")
    assert [row["status"] for row in rows("results.csv")] == ["done"] * 5 + ["unfinished"]
    assert [row["class"] for row in rows("classes.csv")[:2]] == ["'=1+1", "<b>x</b>"]


def test_text_stays_text():
    assert tables.as_csv([["=1+1", " @a", "-1.5", -2, "-2+3", None]]) == "'=1+1,' @a,-1.5,-2,'-2+3,\r\n"
    assert tables.as_markdown([["a_b"], ["<b>|\n*"]]).splitlines()[::2] == ["| a_b        |", r"| \<b\>\| \* |"]
    assert r"\textbackslash{}input\{a\_b\} 5\% \\" in tables.as_latex([["a"], [r"\input{a_b} 5%"]], "")


def test_a_dry_run_writes_nothing(cli, small_npz, tmp_path):
    (tmp_path / "sweep.yaml").write_text(PAIRED)
    status, out, _ = cli("sweep", "sweep.yaml", *settings(small_npz), "--dry-run", "--jobs", 2)
    assert (status, out.partition(": about 0:")[0]) == (0, "6 runs, 6 still to do, 2 at a time")
    assert not (tmp_path / "runs").exists()


def test_an_estimate_counts_fixed_steps_once_whatever_the_epochs(small_npz, monkeypatch):
    monkeypatch.setattr(costs, "time_pace", lambda config, noised: costs.Pace(10, 1, 0, 0, 0))
    config = with_settings(
        fedspike.load_config("quickstart", *settings(small_npz, "train.epochs=5")), {"train.steps": 2}
    )
    assert costs.Costs(lambda event: None).seconds(config, rounds=4) == costs.START_SECONDS + 4 * 3 * (10 + 2 * 32)
    buffered = with_settings(config, {"federation.mode": "async", "federation.buffer": 2})
    assert costs.Costs(lambda event: None).seconds(buffered, rounds=4) == costs.START_SECONDS + 4 * 2 * (10 + 2 * 32)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["moon", "scaffold", "fedper"])
def test_an_estimate_times_a_client_that_has_trained_before(small_npz, monkeypatch, method):
    remembered, answer = [], costs.answer

    def spy(*arguments, parcel):
        remembered.append(bool(parcel.memory))
        return answer(*arguments, parcel=parcel)

    monkeypatch.setattr(costs, "answer", spy)
    config = fedspike.load_config("quickstart", *settings(small_npz, f"method.name={method}"))
    assert costs.Costs(lambda event: None).seconds(config, rounds=4) > costs.START_SECONDS
    assert remembered[:3] == [False, True, True]


@pytest.mark.full
@pytest.mark.draws
def test_a_failed_run_stops_no_other_and_a_finished_one_is_not_repeated(cli, small_npz, train, tmp_path):
    (tmp_path / "sweep.yaml").write_text("grid: {aggregation.lr: [1e30, 1]}")
    status, _, err = cli("sweep", "sweep.yaml", *settings(small_npz), "--jobs", 2)
    failed, done = rows("runs/sweep/results.csv")
    assert (status, failed["status"], done["status"], "1 of the 2 runs failed" in err) == (1, "failed", "done", True)
    assert "diverged" in failed["error"]
    assert model_bytes(tmp_path / "runs/sweep" / done["folder"]) == model_bytes(train())
    assert (tmp_path / "runs/sweep" / done["folder"] / "report.html").exists()
    status, out, err = cli("sweep", "sweep.yaml", *settings(small_npz), "aggregation.lr=1")
    assert (status, "0 still to do" in err, f"{100 * float(done['accuracy']):.2f}" in out) == (0, True, True)


@pytest.mark.full
@pytest.mark.draws
def test_a_killed_sweep_leaves_no_process_and_goes_on(launcher, small_npz, train, tmp_path):
    (tmp_path / "sweep.yaml").write_text("seeds: [0]")
    words = "sweep", "sweep.yaml", *settings(small_npz, "federation.rounds=25")
    process = launcher.start(*words)
    (folder,) = wait_for(lambda: list(tmp_path.glob("runs/sweep/runs/*/")))
    wait_for_rounds(process, folder, 2)
    process.kill()
    wait_for(lambda: not launcher.alive(), 20)
    assert not (folder / "summary.json").exists()
    assert launcher.run(*words).status == 0
    assert model_bytes(folder) == model_bytes(train("federation.rounds=25"))


@pytest.mark.parametrize("name", [name for name in SWEEPS if not name.startswith("sdfil-table")])
def test_each_other_shipped_sweep_has_distinct_runs_and_a_baseline(name, tmp_path):
    sweep = read_sweep(name, None, ["seeds=0"])
    assert len({cell.folder(cell.configs[0], tmp_path) for cell in sweep.cells}) == len(sweep.cells) > 1
    assert sweep.baseline


@pytest.mark.full
def test_runs_share_a_worker_but_no_plugin_and_one_that_dies_is_replaced(cli, small_npz, tmp_path):
    (tmp_path / "mine.py").write_text(SPY)
    (tmp_path / "sweep.yaml").write_text(SHARED)
    status, _, err = cli("sweep", "sweep.yaml", *settings(small_npz, "federation.rounds=1"), "--jobs", 1)
    found = rows("runs/sweep/results.csv")
    assert (status, [row["status"] for row in found]) == (1, ["done", "done", "failed", "done"]), err
    assert "signal 9" in found[2]["error"]
    (first, of_first), (dead, of_dead), (last, of_last) = map(str.split, dict.fromkeys((tmp_path / "calls").open()))
    assert (of_first, of_dead, of_last) == ("2", "4", "5")
    assert first == dead != last != str(os.getpid())


@pytest.mark.slow
def test_inline_gives_the_same_weights_and_starts_no_process(cli, small_npz, train, tmp_path, monkeypatch):
    expected = model_bytes(train())
    (tmp_path / "sweep.yaml").write_text("grid: {aggregation.lr: [1e30, 1]}")
    monkeypatch.setattr(running, "Guard", None)
    status, _, err = cli("sweep", "sweep.yaml", *settings(small_npz), "--inline")
    failed, done = rows("runs/sweep/results.csv")
    assert (status, "diverged" in failed["error"], "round 1/3" in err) == (1, True, False)
    assert model_bytes(tmp_path / "runs/sweep" / done["folder"]) == expected
    assert "round 3/3" in (tmp_path / "runs/sweep" / f"{done['folder']}.log").read_text()
    assert {"accuracy.svg", "grid.md", "grid.tex"} <= set(os.listdir("runs/sweep/figures"))
    assert cli("sweep", "sweep.yaml", "--inline", "--jobs", 2).status == 2


@pytest.mark.parametrize("label", ["none", "None", "null"])
def test_a_label_that_reads_as_no_value_can_be_the_baseline_and_be_picked(label, tmp_path):
    grid = f"grid:\n  noise:\n    some: {{noise.strength: 2}}\n    {label}: {{noise.strength: 0}}\n"
    (path := tmp_path / "noise.yaml").write_text(f"{grid}baseline:\n  noise: {label}\n")
    assert read_sweep(str(path)).baseline == ("noise", label)
    for picked in (label, f"[{label}]"):
        [cell] = read_sweep(str(path), overrides=[f"noise={picked}"]).cells
        assert (cell.labels, cell.configs[0].noise.strength) == ({"noise": label}, 0)
