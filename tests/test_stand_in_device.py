"""Every stage on a stand-in for a GPU, which finds the tensors that were left on the wrong device.

It computes on the CPU, so it says nothing of a real card's kernels, precision or memory.
"""

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import probebook as pb
from probebook.settings import DEVICE
from probebook_app.extracting.job_model import JobModel
from probebook_app.steering.interventions import Push
from probebook_app.steering.true_false import Question, TrueFalseTask

CARD = torch.device("xpu:0")  # Not "cuda", for which libraries would call the driver.
TEXTS = ["the cat sat", "a very good dog ran under the tree"]
VECTOR = np.linspace(-1, 1, 16)
# What `Module.to` and `load_state_dict` call, and a real device allows, on two devices.
MAY_MIX = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as")


def tensors_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "is_on_card", False)


def put_on_card(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().is_on_card = True
    return value


def names_card(value):
    if isinstance(value, Tensor):
        return is_on_card(value)
    return isinstance(value, str | torch.device) and str(value).startswith(CARD.type)


class StandIn(TorchFunctionMode):
    """Marks the memory of the tensors that are sent to `CARD`, and holds them to a GPU's rules."""

    operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        if name == "cpu":
            return args[0].clone() if is_on_card(args[0]) else args[0]
        if name in ("to", "type_as") or kwargs.get("device") is not None:
            return self.place(function, args, kwargs)

        tensors = tensors_in([args, kwargs])
        if not any(map(is_on_card, tensors)) or name in MAY_MIX:
            return function(*args, **kwargs)
        if function == Tensor.device.__get__:
            return CARD
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the card cannot become an array.")
        if name in ("__getitem__", "__setitem__") and is_on_card(args[0]):
            tensors = tensors_in([args[0], args[2:]])  # Its indices may be on the CPU.
        if any(tensor.ndim > 0 and not is_on_card(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices.")
        self.operations += 1
        return put_on_card(function(*args, **kwargs))

    def place(self, function, args, kwargs):
        """Run a call that may name a device, on the CPU, and mark a result that is for the card."""
        targets = [kwargs["device"]] if kwargs.get("device") is not None else args[1:]
        targets = [each for each in targets if isinstance(each, str | torch.device | Tensor)]
        to_card = names_card(targets[0] if targets else args[0])
        if to_card:
            args = [a if isinstance(a, Tensor) or not names_card(a) else "cpu" for a in args]
            if "device" in kwargs:
                kwargs = kwargs | {"device": "cpu"}
        result = function(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        if is_on_card(result) != to_card:
            result = result.clone()
        return put_on_card(result) if to_card else result


@pytest.fixture
def check(monkeypatch):
    """`check(job)` asserts that `job()` uses the card, and gives what it gives on the CPU."""

    def on_both(job):
        monkeypatch.setenv(DEVICE, "cpu")
        expected = job()
        monkeypatch.setenv(DEVICE, str(CARD))
        with StandIn() as card:
            found = job()
        assert card.operations > 10
        np.testing.assert_allclose(found, expected, atol=1e-4)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The stand-in holds only in the thread that entered it.
    yield on_both
    torch.set_num_threads(threads)


def test_the_stand_in_refuses_what_a_gpu_refuses():
    with StandIn():
        here, there = torch.ones(2), torch.ones(2).to(CARD) * 2
        assert (here.device.type, there.device) == ("cpu", CARD)
        assert (here + there.cpu()).numpy().tolist() == [3, 3]
        with pytest.raises(RuntimeError, match="two devices"):
            here + there
        with pytest.raises(RuntimeError, match="two devices"):
            here[there > 0]
        with pytest.raises(TypeError, match="array"):
            there.numpy()


@pytest.mark.parametrize("name", ["llama", "bert", "t5"])
def test_extraction(check, tiny, name):
    folder = tiny(name)
    check(lambda: pb.extract(folder, TEXTS, layer="all"))


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_extraction_of_pairs_with_the_models_answers(check, tiny, run, pairs_file, tmp_path, name):
    folder = tiny(name)

    def job():
        out = tmp_path / f"{len(list(tmp_path.iterdir()))}.safetensors"
        status, _, errors = run("extract", "--model", folder, "--data", pairs_file, "--out", out)
        assert status == 0, errors
        return pb.load_activations(out)[0]

    check(job)


@pytest.mark.parametrize("method", ["CCS", "MA", "SupervisedProbe"])
def test_probes(check, planted, method):
    X, y = planted()
    check(lambda: getattr(pb, method)(epochs=3, random_state=0).fit(X, y).decision_function(X))


def test_gpp(check, planted):
    X, y = planted()
    check(lambda: pb.GPP().fit(X[:, 1], y).predict_proba(X[:, 0]))


@pytest.mark.parametrize("tokens", [None, slice(3, None)])
def test_steering_of_generate(check, tiny, tokens):
    folder = tiny("llama")

    def job():
        network = JobModel(folder).network
        ids = torch.tensor([[1, 4, 6]], device=network.device)
        with pb.steer(network, torch.tensor(VECTOR, device=network.device), [1], tokens=tokens):
            return network.generate(ids, max_new_tokens=3).cpu().numpy()

    check(job)


def test_true_false_answers(check, tiny):
    folder = tiny("llama")
    question = Question(" is it", ("no", "yes"), [("the cat sat", 1)])
    pushes = [Push(VECTOR), Push(VECTOR, ablate=True)]

    def job():
        task = TrueFalseTask(JobModel(folder), question, [1], 2)
        # The public call would hide a failure of the shared prefix, by falling back.
        return [task._by_shared_prefix(TEXTS[0], pushes), task.by_whole_passes(TEXTS[0], pushes)]

    check(job)


def test_true_false_answers_with_the_head_on_another_device(tiny):
    model = JobModel(tiny("llama"), device="cpu")
    task = TrueFalseTask(model, Question(" is it", ("no", "yes"), []), [1], 2)
    expected = task.by_whole_passes(TEXTS[0], [Push(VECTOR)])
    with StandIn():
        head = model.network.lm_head.to(CARD)
        forward = head.forward
        head.forward = lambda states: forward(states.to(CARD))  # As accelerate wraps it.
        found = task.by_whole_passes(TEXTS[0], [Push(VECTOR)])
    np.testing.assert_allclose(found, expected, atol=1e-4)
