"""torch's default build beside a driver or a card that is too old for it."""

from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator

from pame.distributed.trainer import make_trainer
from pame.errors import UserError
from pame.gpu import default_device
from support.files import parse_lines

CURE = "--index-url https://download.pytorch.org/whl/cu126"


@pytest.fixture
def cards(monkeypatch, on_the_cpu):
    """The compute capabilities of two cards, which NVML counts whatever the driver."""
    cards = [(8, 6), (8, 6)]

    def properties(device):
        major, minor = cards[device.index or 0]
        return SimpleNamespace(name="Tesla", major=major, minor=minor)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120"])
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: False))
    return cards


@pytest.fixture
def old_driver(cards, monkeypatch):
    def fail(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update")

    monkeypatch.setattr(torch.cuda, "get_device_properties", fail)
    monkeypatch.setattr(torch.cuda, "current_device", fail)


def test_an_old_driver_is_named_with_its_cure_before_any_rank_starts(old_driver, finetune):
    message = finetune(fails=True)
    assert all(words in message for words in ("found version 12040", "driver 580 or later", CURE))
    for choose in (default_device, lambda: make_trainer({})):
        with pytest.raises(UserError, match="driver 580 or later"):
            choose()
    assert make_trainer({"accelerator": "cpu"}).strategy.root_device.type == "cpu"


def test_the_doctor_reports_an_old_driver_and_goes_on(old_driver, pame, corpus):
    found = parse_lines(pame("doctor", f"data.name={corpus}", "--json", fails=True, output=True))
    [problem] = [finding for finding in found if not finding["ok"]]
    assert (problem["topic"], CURE in problem["text"], found[-1]["topic"]) == ("Device", True, "Disk")


def test_a_card_without_kernels_is_refused_only_where_it_is_used(cards):
    cards[:] = [(7, 5), (7, 0)]
    assert make_trainer({"devices": 1}).strategy.root_device.type == default_device().type == "cuda"
    with pytest.raises(UserError, match=r"(?s)capability 7\.0.* needs 7\.5 or more.*cu126"):
        make_trainer({})
