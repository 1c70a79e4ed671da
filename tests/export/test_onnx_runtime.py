"""An export under other releases and builds of ONNX Runtime, on other processors, and in a container."""

import json
import os
import platform
import shutil
import sys
from importlib.metadata import Distribution, PackageNotFoundError

import numpy as np
import onnx
import pytest
import torch

import clozekit
import tiny
from clozekit import cgroups
from clozekit.deploy.export.graphs.graph import Graph
from clozekit.deploy.export.graphs.kernels import Int8Kernels
from clozekit.runtime import graphs
from clozekit.runtime.exported import ExportedModel

TEXTS = tiny.reviews(8, seed=1)[0]


@pytest.fixture
def processor(monkeypatch, tmp_path):
    def processor(machine, flags):
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(graphs, "_CPU_INFO", tmp_path / "cpuinfo")
        if flags:
            (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: {flags}\n")

    return processor


@pytest.fixture
def int8_errors(tmp_path):
    """Writes one int8 layer to `layer.onnx`, and returns its errors on the inputs that calibrated it."""

    @torch.no_grad()
    def int8_errors(weight, inputs):
        layer = torch.nn.Linear(*weight.T.shape)
        layer.weight.copy_(weight)
        graph, kernels = Graph(tmp_path / "layer.onnx"), Int8Kernels()
        kernels._sample_inputs = {layer: inputs}
        graph.save({"y": kernels.linears(graph.input("x", np.float32, "rows", inputs.shape[1]), layer)[0]})
        found = graphs.OnnxSession(tmp_path / "layer.onnx", 1).run({"x": inputs.numpy()})["y"]
        return found - layer(inputs).numpy()

    return int8_errors


def test_int8_does_not_overflow_and_names_the_zero_point_that_older_releases_need(int8_errors, tmp_path):
    assert abs(int8_errors(torch.ones(32, 64), torch.ones(8, 64))).max() < 0.01
    nodes = onnx.load(tmp_path / "layer.onnx").graph.node
    assert [len(node.input) for node in nodes if node.op_type == "MatMulIntegerToFloat"] == [6]


def test_int8_undoes_the_shift_that_rounding_the_weights_gives_every_token(int8_errors):
    draw = torch.Generator().manual_seed(0)
    errors = int8_errors(torch.randn(32, 64, generator=draw), 5 + torch.randn(500, 64, generator=draw))
    assert abs(errors.mean(0)).max() < errors.std() / 2


@pytest.mark.parametrize(
    ("machine", "flags", "expected"),
    [
        ("x86_64", "avx2 avx512f", True),
        ("AMD64", None, True),
        ("x86_64", "avx2 avx_vnni", False),
        ("x86_64", "avx512f avx512_vnni amx_int8", False),
        ("aarch64", "asimd", False),
    ],
)
def test_only_a_processor_that_may_overflow_gets_the_slower_int8(processor, machine, flags, expected):
    processor(machine, flags)
    assert graphs.int8_can_overflow() is expected


def test_an_int8_export_of_format_1_is_refused_where_it_would_abort(
    deployed, processor, monkeypatch, tmp_path
):
    path = shutil.copytree(deployed, tmp_path / "deploy") / "export.json"
    older = {"format_version": 1, "precision": "int8", "review": None}
    path.write_text(json.dumps(json.loads(path.read_text()) | older))
    processor("x86_64", "avx2")
    monkeypatch.setattr(graphs.import_onnxruntime(), "__version__", "1.29.0")
    with pytest.raises(clozekit.InputError, match=r"1\.29\.0 cannot run .* 'onnxruntime>=1\.30'"):
        clozekit.load(path.parent)
    monkeypatch.setattr(graphs.import_onnxruntime(), "__version__", "1.30.0")
    assert clozekit.load(path.parent).precision == "int8"


def test_an_export_opens_from_links_to_files_in_other_folders(deployed, tmp_path):
    """As the hub's shared blob store keeps it."""
    snapshot = shutil.copytree(deployed, tmp_path / "snapshot")
    for number, path in enumerate(sorted((snapshot / "model").iterdir())):
        (blobs := tmp_path / f"blobs-{number}").mkdir()
        path.symlink_to(path.rename(blobs / "blob"))
    expected = ExportedModel(deployed).predict_proba(TEXTS)
    np.testing.assert_array_equal(ExportedModel(snapshot).predict_proba(TEXTS), expected)


def test_a_build_of_another_name_such_as_the_gpus_exports(quick, tmp_path, monkeypatch):
    def from_name(name, usual=Distribution.from_name):
        if name == "onnxruntime":
            raise PackageNotFoundError(name)
        return usual(name)

    monkeypatch.setattr(Distribution, "from_name", from_name)
    clozekit.export(quick, tmp_path / "deploy")
    required = (tmp_path / "deploy/requirements.txt").read_text().split()
    assert f"onnxruntime=={graphs.import_onnxruntime().__version__}" in required


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has cgroups")
@pytest.mark.parametrize(
    ("own", "files", "cores", "expected"),
    [
        ("0::/pod/mine", {"pod/mine/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, 64, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 64, 1),
        ("0::/", {"cpu.max": "800000 100000"}, 4, 4),
        ("4:memory:/\n3:cpu,cpuacct:/docker/unseen", version_1("200000"), 64, 2),
        ("3:cpu,cpuacct:/", version_1("-1"), 64, 0),
    ],
)
def test_threads_keep_within_a_containers_cores(deployed, monkeypatch, tmp_path, own, files, cores, expected):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "_OWN", tmp_path / "own")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    session = graphs.OnnxSession(deployed / "model/view_0.onnx", None)
    assert session._session.get_session_options().intra_op_num_threads == expected
