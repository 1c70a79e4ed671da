"""Loading from folders, and from a stand-in for the hub on loopback."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

import clozekit
import tiny
from clozekit import InputError, progress
from clozekit.blend.views import sentence_transformers
from clozekit.models import hub as our_hub

TEXTS, LABELS = tiny.reviews(16)
COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    """Serves the folders under its server's `root` as the repositories of the owner "us"."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        _, _, name, _, _, file = [*self.path.split("/", 5), "", "", ""][:6]
        path, headers = self.server.root / name / file, {"X-Repo-Commit": COMMIT}
        body = path.read_bytes() if path.is_file() else b""
        if self.path.startswith("/api/"):
            status, headers = 404, {"X-Error-Code": "EntryNotFound"}
        elif name == "gated" and file != "config.json":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif name == "forbidden":
            status, headers = 403, {}
        elif not (self.server.root / name).is_dir():
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        elif not path.is_file():
            status, headers = 404, headers | {"X-Error-Code": "EntryNotFound"}
        else:
            status, headers = 200, headers | {"ETag": hashlib.sha256(body).hexdigest()}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


def point_at(monkeypatch, port):
    endpoint, constants = f"http://127.0.0.1:{port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)  # It keeps the endpoint that it first saw.


def forget():
    """What a new process would not know."""
    our_hub._commit.cache_clear()
    sentence_transformers._find_if_reachable.cache_clear()


@pytest.fixture
def hub(tmp_path, monkeypatch, model):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.requests = tmp_path / "hub", []
    shutil.copytree(model, server.root / "model")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    point_at(monkeypatch, server.server_port)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("DISABLE_SAFETENSORS_CONVERSION", "1")
    forget()
    yield server
    server.shutdown()
    server.server_close()
    forget()


@pytest.fixture
def refusal(make):
    def refusal(name, method="manual"):
        with pytest.raises(InputError) as caught:
            make(method, model=name).fit(TEXTS, LABELS)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


def as_pickle(folder):
    weights = Path(folder, "model.safetensors")
    torch.save(safetensors.torch.load(weights.read_bytes()), weights.with_name("pytorch_model.bin"))
    weights.unlink()


# Downloads.


@pytest.mark.parametrize("layout", ["whole", "pickle", "shards"])
def test_a_download_gets_one_notice_and_then_works_offline(hub, make, model, caplog, monkeypatch, layout):
    folder = hub.root / "model"
    if layout == "pickle":
        as_pickle(folder)
    if layout == "shards":
        (folder / "model.safetensors").unlink()
        tiny.build_model("roberta", tiny.byte_tokenizer()).save_pretrained(folder, max_shard_size="100KB")
    expected = make("manual", model=model, max_epochs=0).fit(TEXTS, LABELS).predict_proba(TEXTS)
    for is_offline in False, True:
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
        forget()
        fitted = make("manual", model="us/model", max_epochs=0).fit(TEXTS, LABELS)
        np.testing.assert_allclose(fitted.predict_proba(TEXTS), expected, atol=1e-5)
    files = sorted(path.name for path in folder.iterdir() if path.suffix in (".safetensors", ".bin"))
    assert [line for line in caplog.messages if "Download" in line] == [
        f"Downloading us/model ({file})." for file in files
    ]
    assert fitted.model_revision() == COMMIT


def test_a_terminal_gets_a_bar_in_megabytes(hub, monkeypatch, capsys, caplog):
    from rich.progress import Progress

    (hub.root / "model" / "model.safetensors").write_bytes(bytes(3_200_000))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    remove = Progress.remove_task
    monkeypatch.setattr(Progress, "remove_task", lambda self, task: (self.refresh(), remove(self, task)))
    with progress.shown():
        our_hub.find_weights("us/model")
    shown = capsys.readouterr().err
    assert "Downloading us/model (MB)" in shown and "3/3" in shown
    assert not caplog.messages


def test_a_hub_embedder_is_read_by_its_description(hub, make, monkeypatch, embedder):
    folder = hub.root / "embedder"
    shutil.copytree(embedder, folder / "0_Transformer")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode": "cls"}')
    modules = [
        {"path": path, "type": f"sentence_transformers.{path[2:]}"} for path in ("0_Transformer", "1_Pooling")
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    ours, local = (make("blend", embedder=name, effort="quick") for name in ("us/embedder", folder))
    expected = local.fit(TEXTS, LABELS).predict_proba(TEXTS)
    np.testing.assert_allclose(ours.fit(TEXTS, LABELS).predict_proba(TEXTS), expected, atol=1e-4)
    assert COMMIT in ours.model_revision() and not ours.model_revision().endswith(COMMIT)
    hub.requests.clear()
    ours.check_input(TEXTS, LABELS)
    assert not hub.requests


def test_an_embedder_cached_without_its_description_works_offline(hub, make, monkeypatch, caplog):
    make("manual", model="us/model", max_epochs=0).fit(TEXTS, LABELS)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    make("blend", embedder="us/model", effort="quick").fit(TEXTS, LABELS)
    assert sum("whether us/model has a modules.json" in line for line in caplog.messages) == 1


# Advice.


def test_each_failure_of_the_hub_has_its_own_advice(hub, refusal, model):
    shutil.copytree(model, hub.root / "gated")
    shutil.copytree(model, hub.root / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    (hub.root / "empty").mkdir()
    assert "it is gated. Ask for access at" in refusal("us/gated")
    assert "no such hub model. Check the spelling" in refusal("us/missing")
    assert "status 403. Check that your token" in refusal("us/forbidden")
    assert "it has no config.json" in refusal("us/empty")
    assert "it has no config.json" in refusal(hub.root / "empty")
    assert "it has no model.safetensors or pytorch_model.bin" in refusal("us/bare")
    assert "there is no such folder. Check" in refusal("./us/missing")


def test_no_network(hub, refusal, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The hub's client waits, and tries again.
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(monkeypatch, deaf.getsockname()[1])
        assert "the hub cannot be reached. Check the network" in refusal("us/model")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in refusal("us/model")


@pytest.mark.parametrize(
    ("package", "kind", "file"),
    [
        ("fugashi", "BertJapaneseTokenizer", "vocab.txt"),
        ("rjieba", "RoFormerTokenizer", "vocab.txt"),
        ("sentencepiece", "DebertaV2Tokenizer", "spm.model"),
        ("sentencepiece", "BartphoTokenizer", "sentencepiece.bpe.model"),
    ],
)
def test_a_tokenizer_names_the_package_that_it_needs(refusal, tmp_path, package, kind, file):
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    tiny.save_model(tmp_path, "bert")
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / file).write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n")
    config = {"tokenizer_class": kind, "word_tokenizer_type": "mecab"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert f"its tokenizer needs another package. Install it with `pip install {package}" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", "{", "its files cannot be read"),
        ("config.json", '{"model_type": "mine", "auto_map": {"AutoConfig": "a.B"}}', "code of its own"),
        ("tokenizer.json", "{}", "its files cannot be read"),
        ("model.safetensors", "", "its files cannot be read"),
    ],
)
def test_a_folder_that_cannot_be_loaded(refusal, tmp_path, file, content, message):
    tiny.save_model(tmp_path)
    (tmp_path / file).write_text(content)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize("attention", [None, "flash_attention_2", "kernels-community/flash-attn2"])
@pytest.mark.parametrize("save", [tiny.save_model, tiny.save_decoder])
def test_no_kernel_is_fetched_from_the_hub(make, save, attention, tmp_path, monkeypatch):
    """On a GPU, `kernelize` downloads code and runs it. On a CPU it does nothing, so look for the call."""
    for fetching in "kernelize", "lazy_import_flash_attention":
        monkeypatch.setattr(
            f"transformers.modeling_utils.{fetching}", lambda *_, **__: pytest.fail("Fetched.")
        )
    config = Path(save(tmp_path / "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": attention}))
    fitted = make("manual", model=config.parent, max_epochs=1).fit(TEXTS, LABELS)
    fitted.save(tmp_path / "saved")
    loaded = clozekit.load(tmp_path / "saved", precision="fp32")
    assert np.array_equal(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS))


def test_debertas_head_is_needed_only_by_prompts(make, refusal, tmp_path):
    """Its published weights have the head `lm_predictions`, but a configuration that asks for another."""
    folder = tiny.save_model(tmp_path / "deberta", "deberta-v2", legacy=False)
    config = json.loads(Path(folder, "config.json").read_text())
    del config["legacy"], config["architectures"]
    Path(folder, "config.json").write_text(json.dumps(config))
    assert "or the method finetune" in refusal(folder)
    for estimator in make("finetune", model=folder), make("blend", embedder=folder):
        estimator.fit(TEXTS, LABELS).save(tmp_path / "saved")
        loaded = clozekit.load(tmp_path / "saved", precision="fp32")
        assert np.array_equal(loaded.predict_proba(TEXTS), estimator.predict_proba(TEXTS))


# Files that change under a live model.


@pytest.mark.parametrize("source", ["safetensors", "pickle", "saved"])
def test_a_live_model_does_not_depend_on_its_folders(make, tmp_path, source):
    folders = {"model": tiny.save_model(tmp_path / "a"), "embedder": tiny.save_model(tmp_path / "b", "mpnet")}
    if source == "pickle":
        for folder in folders.values():
            as_pickle(folder)
    live = make("blend", effort="quick", **folders).fit(TEXTS, LABELS)
    if source == "saved":
        live.save(tmp_path / "saved")
        live = clozekit.load(tmp_path / "saved", precision="fp32")
    before = live.predict_proba(TEXTS)
    for path in [*tmp_path.rglob("*.safetensors"), *tmp_path.rglob("*.bin")]:
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert np.array_equal(live.predict_proba(TEXTS), before)
    if (maps := Path("/proc/self/maps")).exists():  # A file that is not mapped cannot crash it by shrinking.
        assert str(tmp_path) not in maps.read_text()


def test_a_model_on_the_hub_loads_by_its_id_in_python_and_in_commands(hub, make, cli, reviews_csv, tmp_path):
    fitted = make("manual").fit(TEXTS, LABELS)
    fitted.save(hub.root / "saved")
    clozekit.export(fitted, hub.root / "export")
    for name in "us/saved", "us/export":
        loaded = clozekit.load(name, precision="fp32")
        np.testing.assert_allclose(loaded.predict_proba(TEXTS), fitted.predict_proba(TEXTS), atol=1e-4)
    assert not [path for path in hub.requests if path.endswith(".py")]
    assert (
        cli("predict", "us/saved", reviews_csv).status == cli("evaluate", "us/saved", reviews_csv).status == 0
    )
    with pytest.raises(InputError, match="clozekit did not save it"):
        clozekit.load("us/model")


def test_a_misspelt_folder_never_asks_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("us").mkdir()
    with pytest.raises(InputError, match="no such folder"):
        clozekit.load("us/model")
    assert not hub.requests


def test_a_card_names_the_base_models_and_holds_no_text_or_path(hub, make, embedder, tmp_path):
    (hub.root / "model" / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    labels = [label.replace("positive", "<b>`good`") for label in LABELS]
    make("blend", model="us/model", effort="quick").fit(TEXTS, labels).save(tmp_path / "saved")
    card = huggingface_hub.ModelCard.load(tmp_path / "saved" / "README.md")
    assert (card.data.base_model, card.data.pipeline_tag) == (["us/model"], "text-classification")
    assert all(part in card.text for part in ("`apache-2.0`", "`` <b>`good` ``", "on 16 held-out rows"))
    assert not [secret for secret in (*TEXTS, embedder) if secret in card.content]


def test_a_card_that_the_user_has_edited_is_kept(make, tmp_path):
    (fitted := make("manual").fit(TEXTS, LABELS)).save(tmp_path)
    (tmp_path / "README.md").write_text("Mine.")
    clozekit.load(tmp_path)
    fitted.save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine."
