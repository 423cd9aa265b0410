"""PyTorch's own samples of each operator give on the emulated GPU what they give on the CPU."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from shardcase.emulation.limits import unmet_need


def _results(operator, sample, device):
    """What it returns, and the gradients of the arguments that want one."""

    def moved(tensor):
        """A leaf of its own. Some samples read beyond their view, so all the storage is copied."""
        leaf = tensor.detach()
        if device == "cpu" and tensor.storage_offset():
            view = tensor.storage_offset(), tensor.shape, tensor.stride()
            leaf = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().cpu(), *view)
        elif device == "cpu":
            leaf = leaf.to("cpu", copy=True)
        return leaf.requires_grad_(tensor.requires_grad)

    def renamed(value):
        is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return device if is_gpu else value

    given = tree_map_only(torch.Tensor, moved, (sample.input, sample.args, sample.kwargs))
    first, args, kwargs = given
    output = operator(first, *map(renamed, args), **{k: renamed(v) for k, v in kwargs.items()})
    output = sample.output_process_fn_grad(output)
    outputs, inputs = (
        [each for each in tree_leaves(tree) if torch.is_tensor(each) and each.requires_grad]
        for tree in (output, given)
    )
    if not (outputs and inputs):
        return output, ()
    # Unequal weights, since the sum of a softmax has no gradient.
    weights = [torch.arange(o.numel()).cos().view(o.shape).to(o.device, o.dtype) for o in outputs]
    return output, torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def _compare(operator, sample):
    """One word for how it went. Raises if the two devices differ."""
    try:
        expected = _results(operator, sample, "cpu")
    except Exception:
        return "not for the CPU"
    found = _results(operator, sample, "cuda")
    options = {"check_device": False, "equal_nan": True, "atol": 1e-4, "rtol": 1e-4}
    try:
        torch.testing.assert_close(found, expected, **options)
    except AssertionError:
        if not (operator.has_nondeterministic_output or _is_random(operator, sample)):
            raise
        blank = tree_map_only(torch.Tensor, torch.zeros_like, (found, expected))
        torch.testing.assert_close(*blank, **options)
        return "are random, and agree in shape and dtype"
    return "agree"


def _is_random(operator, sample):
    drawn = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            # Attention has the tag even where it has no dropout.
            if torch.Tag.nondeterministic_seeded in function.tags and "attention" not in str(
                function
            ):
                drawn.append(function)
            return function(*args, **kwargs or {})

    with Watcher():
        _results(operator, sample, "cpu")
    return bool(drawn)


def _try_samples(ctx, every):
    import warnings

    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    counts, problems = Counter(), {}
    for operator in op_db[::every]:
        dtypes = operator.supported_dtypes("cpu") & operator.supported_dtypes("cuda")
        dtype = next(
            (d for d in (torch.float32, torch.complex64, torch.int64) if d in dtypes), None
        )
        if dtype is None:
            continue
        counts["operators"] += 1
        wants_gradient = operator.supports_autograd and dtype in (
            operator.supported_backward_dtypes("cpu") & operator.supported_backward_dtypes("cuda")
        )
        try:
            samples = list(operator.sample_inputs("cuda", dtype, requires_grad=wants_gradient))
        except Exception as error:
            samples, problems[operator.full_name] = [], unmet_need(str(error)) or repr(error)
            counts["operators without samples"] += 1
        for sample in samples:
            try:
                counts[_compare(operator, sample)] += 1
            except Exception as error:
                need = unmet_need(str(error))
                counts["cannot run" if need else "differ"] += 1
                problems.setdefault(operator.full_name, need or repr(error)[:300])
    return counts, problems


@pytest.mark.parametrize("every", [20, pytest.param(1, marks=pytest.mark.slow)])
def test_the_samples_agree_with_the_cpu(emulated, every):
    """With -s, this prints the score."""
    ((counts, problems),) = emulated.run(_try_samples, 1, args=(every,), timeout=3000)
    print(dict(counts), *(f"{name}: {why}" for name, why in problems.items()), sep="\n")
    # Sparse tensors are not emulated.
    assert {name for name in problems if "sparse" not in name} == set()
    assert counts["agree"] > 100 * counts["cannot run"]
    assert counts["differ"] == 0
