import os
import shutil
from types import SimpleNamespace

import torch
from transformers import AutoModel, modeling_utils

from pame.io.hub import load_model


def test_a_model_without_safetensors_is_not_fetched_again_as_a_converted_copy(vit, tmp_path, monkeypatch):
    repository, commit, started = tmp_path / "models--owner--vit", "0" * 40, []
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    shutil.copy(f"{vit}/config.json", snapshot)
    torch.save(AutoModel.from_pretrained(vit).state_dict(), snapshot / "pytorch_model.bin")
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(
        modeling_utils, "Thread", lambda name, **_: SimpleNamespace(start=lambda: started.append(name))
    )
    cached, environment = {"cache_dir": tmp_path, "local_files_only": True}, dict(os.environ)
    load_model(AutoModel, "owner/vit", **cached)
    assert (started, os.environ) == ([], environment)
    AutoModel.from_pretrained("owner/vit", **cached)
    assert started == ["Thread-auto_conversion"]
