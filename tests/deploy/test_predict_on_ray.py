"""`predict --ray`, on a Ray that starts on this machine."""

import secrets
from contextlib import nullcontext
from tempfile import TemporaryDirectory
from unittest.mock import MagicMock

import pandas as pd
import psutil
import pytest

import clozekit
import tiny
from clozekit.deploy import predict_on_ray
from serving import wait_until

TEXTS, LABELS = tiny.reviews(6000)


@pytest.fixture
def export(make, tmp_path):
    """An export, whose workers start without importing torch."""
    clozekit.export(make("manual").fit(TEXTS[:100], LABELS[:100]), tmp_path / "model")
    return tmp_path / "model"


def workers(driver):
    found = []
    for child in psutil.Process(driver.pid).children(recursive=True):
        try:
            found += [child] if "_Worker" in " ".join(child.cmdline()) else []
        except psutil.Error:
            continue
    return found


def test_a_killed_worker_changes_no_row(cli, start, export, tmp_path):
    rows = pd.DataFrame({"id": range(len(TEXTS)), "text": TEXTS})
    rows.loc[7, "text"] = None
    (parts := tmp_path / "parts" / "day=1").mkdir(parents=True)
    (parts / "_SUCCESS").touch()
    rows[:10].to_csv(parts / "a.csv", index=False)
    rows[:0].to_parquet(parts / "b.parquet")
    pd.concat([rows] * 4).to_parquet(parts / "c.parquet", index=False)

    goal = "--target-accuracy", 0.6
    with TemporaryDirectory() as logs:  # tmp_path is too long for Ray's sockets.
        variables = {"RAY_TMPDIR": logs, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        driver = start("predict", export, "parts", "--out", "out", "--ray", "local", *goal, **variables)
        wait_until(lambda: (tmp_path / "out/day=1/a.csv").exists() or driver.poll() is not None)
        workers(driver)[0].kill()
        assert not (tmp_path / "out/day=1/c.parquet").exists()
        output, _ = driver.communicate(timeout=300)
    assert driver.returncode == 0 and "deprecated" not in output, output

    assert sorted(path.name for path in (tmp_path / "out/day=1").iterdir()) == ["a.csv", "c.parquet"]
    for name, read in ("a.csv", pd.read_csv), ("c.parquet", pd.read_parquet):
        assert cli("predict", export, parts / name, "--out", tmp_path / name, *goal).status == 0
        pd.testing.assert_frame_equal(read(tmp_path / "out/day=1" / name), read(tmp_path / name))


def test_only_a_model_that_can_use_a_gpu_reserves_one(cli, make, export, reviews_csv, tmp_path, monkeypatch):
    def gpus(folder, *options):
        ray.reset_mock()
        outcome = cli("predict", folder, reviews_csv, "--ray", "auto", *options)
        call = ray.from_arrow_refs().map_batches.call_args
        return call.kwargs["num_gpus"] if call else outcome.err

    ray = MagicMock()
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 8, "GPU": 1}}]
    ray.exceptions.RayError = OSError
    ray.from_arrow_refs().map_batches().iter_rows.side_effect = OSError("A stand-in has no workers.")
    monkeypatch.setattr(predict_on_ray, "connected", lambda *arguments: nullcontext(ray))
    monkeypatch.setattr(predict_on_ray, "_quiet_ray_data", lambda: ray)
    make("manual", max_epochs=0).fit(TEXTS[:8], LABELS[:8]).save(saved := tmp_path / "saved")
    assert [gpus(saved), gpus(saved, "--precision", "int8"), gpus(export)] == [1, 0, 0]
    assert "runs only on a CPU" in gpus(export, "--device", "cuda")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ray", "local"], "--out must name another folder"),
        (["--ray", "local", "--out", "parts/out"], "outside it"),
        (["--ray", "local", "--out", "used"], "whose rows would mix"),
        (["--ray", "ray://127.0.0.1:1", "--out", "out"], "does not work through ray://"),
        (["--cpus-per-worker", "2"], "needs a cluster"),
    ],
)
def test_mistakes_show_before_ray_starts(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for file in tmp_path / "parts/a.csv", tmp_path / "used/old.csv":
        file.parent.mkdir()
        file.write_text("text\nA text.\n")
    outcome = cli("predict", "model", "parts", *arguments)
    assert (outcome.status, message in outcome.err) == (2, True)
