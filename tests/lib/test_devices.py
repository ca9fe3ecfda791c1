"""Where the probes train. There is no GPU here, so these pretend that there is one."""

import os

import numpy as np
import pytest
import torch

import probebook as pb
from probebook import hardware, recorded
from probebook.parallel import run_tasks
from probebook.settings import DEVICE, SCHEDULER
from probebook_app.loading import recording_for
from probebook_app.options import ExtractionOptions


@pytest.fixture
def card(monkeypatch):
    """CUDA and MPS pass the trial, and fail when they are really used."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_cuda_computes", lambda: True)
    monkeypatch.setattr(hardware, "_compute_on", lambda name: torch.device(name))


@pytest.mark.parametrize("device", ["cpu", "mps"])
def test_the_flag_keeps_compare_and_fit_off_cuda(card, run, planted, tmp_path, device):
    np.savez(file := tmp_path / "a.npz", **dict(zip("Xy", planted(), strict=True)))
    assert hardware.choose_device(None, mps=False).type == "cuda"
    assert run("compare", file, "--epochs", 2, "--device", device)[0] == 0
    assert run("fit", file, "--method", "ccs", "--out", tmp_path / "p", "--device", device)[0] == 0
    assert DEVICE not in os.environ


def test_the_variable_reaches_gpp_and_an_argument_wins(card, monkeypatch):
    monkeypatch.setenv(DEVICE, "cpu")
    assert pb.GPP().fit([[1.0]], [1]).predict([[1.0]]) == [1]
    assert hardware.choose_device("cuda:1") == torch.device("cuda:1")
    monkeypatch.setenv(DEVICE, "auto")
    assert hardware.choose_device(None).type == "cuda"


def test_a_card_that_cannot_compute_is_passed_over_or_refused(monkeypatch, caplog):
    def too_old(name):
        raise RuntimeError("CUDA error: no kernel image is available\nMore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_compute_on", too_old)
    monkeypatch.setattr(hardware, "_cuda_computes", hardware._cuda_computes.__wrapped__)
    assert hardware.choose_device(None, mps=False).type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(ValueError, match=r"Cannot use the device 'cuda'.*available$"):
        hardware.choose_device("cuda")


def test_a_client_needs_no_card_for_its_cluster(monkeypatch):
    monkeypatch.setenv(DEVICE, "cuda:99")
    with pytest.raises(ValueError, match="cuda:99"):
        hardware.choose_device(None)
    monkeypatch.setenv(SCHEDULER, "a cluster")
    assert hardware.choose_device(None).type == "cpu"


def test_workers_that_are_reused_follow_the_callers_device(monkeypatch):
    for device in ("cpu", "cuda:1"):
        monkeypatch.setenv(DEVICE, device)
        found = run_tasks(os.getenv, enumerate([[DEVICE]] * 4), processes=2)
        assert {seen for _, seen in found} == {device}


def test_only_options_that_change_the_states_discard_a_recording():
    def finds(**options):
        return recording_for(recorded.GPT_NEO, "rte", -1, ExtractionOptions(**options)) is not None

    assert finds(device="auto", max_memory=("cpu=1GiB",), trust_remote_code=True)
    assert not finds(device="cpu", dtype="float16")
