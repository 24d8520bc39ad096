"""The GPU engine against the reference: on a GPU if there is one, and under Triton's interpreter if not."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from layers import cases, check_random_layer, random_layer

from fedspike import RunError
from fedspike.common.snn.engines.first_use import problem_with
from fedspike.common.snn.engines.reference import layer as reference
from fedspike.common.snn.layers.lif import Neuron
from fedspike.common.snn.layers.synapses import Conv

pytest.importorskip("triton")
from fedspike.common.snn.engines.cuda import layer, variants

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@settings(max_examples=30)
@given(**cases)
@pytest.mark.slow
def test_triton_layer_equals_the_reference(**case):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_random_layer(layer.spiking_layer, **case, device=DEVICE)


def test_the_variance_of_many_values_far_from_zero_keeps_its_digits():
    x = 1000 + torch.randn(2, 2500, 3, generator=torch.Generator().manual_seed(0))
    found = [value.cpu().double() for value in layer._var_mean(x.to(DEVICE))]
    torch.testing.assert_close(found, list(torch.var_mean(x.double(), 1, correction=0)), rtol=1e-5, atol=0)


def test_mixed_precision_stays_close_to_the_reference():
    found, x = [], torch.randn(3, 4, 3, 6, 6, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    for engine in (layer, reference):
        modules = random_layer(Conv(3, 8), 3, True, torch.Generator().manual_seed(0)).to(DEVICE)
        with torch.autocast(DEVICE, torch.bfloat16):
            spikes = engine.spiking_layer(x, *modules, Neuron(0.9, False, 1.0), True)
        found.append([spikes, *torch.autograd.grad(spikes.float().square().sum(), list(modules.parameters()))])
    assert [value.dtype for value in found[0]] == [torch.bfloat16] + [torch.float32] * 3
    for ours, theirs in zip(*found, strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_the_first_use_check_passes_right_kernels_and_no_wrong_ones():
    def leaky(x, synapse, norm, neuron, pool):
        return layer.spiking_layer(x, synapse, norm, Neuron(0.8, False, neuron.surrogate_height), pool)

    def steep(x, synapse, norm, neuron, pool):
        return layer.spiking_layer(x, synapse, norm, Neuron(neuron.leak, False, 1.1), pool)

    assert problem_with(layer.spiking_layer, DEVICE, compare=True) is None
    assert problem_with(leaky, DEVICE, compare=True) == "its spikes differ from the reference's"
    assert problem_with(steep, DEVICE, compare=True) == "its gradients differ from the reference's"


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from fedspike.common.snn.engines.cuda import kernels

for kernel in (kernels.moments, kernels.fire, kernels.through_neurons):
    for kind, switch, side, sums in (("*fp32", False, 1, 3), ("*bf16", True, 2, 0)):
        kinds = dict.fromkeys(["x", "spikes", "grad"], kind) | {"surrogate_height": "fp32"}
        kinds |= dict.fromkeys([*kernels.SIZES, "rows", "channels"], "i32")
        block = vars(kernels) | {"SIDE": side, "WINDOWS": kernels.PIXELS // side**2, "SUMS": sums}
        constants = {name: block.get(name, switch) for name in kernel.arg_names if name.isupper()}
        constants |= {"channels": 1} if switch else {}  # Triton makes a constant of any 1
        signature = {name: "constexpr" if name in constants else kinds.get(name, "*fp32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        assert triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["cubin"]
"""


@pytest.mark.full
def test_the_kernels_compile_for_a_gpu(tmp_path):
    """The interpreter accepts code that the compiler does not. This needs no GPU."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("switch", [None, *variants.Variant._fields[1:]])
def test_each_kind_of_layer_has_a_first_use_check_of_its_own(switch):
    usual = variants.Variant(DEVICE, 16, False, False, False, "triangle", False, False, True, True, False)
    changed = {"channels": 1, "surrogate": "arctan"}.get(switch) or not getattr(usual, switch or "still")
    assert variants.problem_with(layer.spiking_layer, usual._replace(**{switch: changed} if switch else {})) is None


def test_a_kernel_that_is_wrong_for_one_kind_of_layer_is_not_used_for_it():
    def never_to_zero(x, synapse, norm, neuron, pool):
        return layer.spiking_layer(x, synapse, norm, replace(neuron, reset_to_zero=False), pool)

    modules = random_layer(Conv(3, 8), 3, True, torch.Generator().manual_seed(0)).to(DEVICE)
    check = partial(variants.checked, never_to_zero, torch.ones(3, 2, 3, 4, 4, device=DEVICE), *modules)
    assert check(Neuron(0.9, False, 1.0), False).shape == (3, 2, 8, 4, 4)
    with pytest.raises(RunError, match="its spikes differ"):
        check(Neuron(0.9, True, 1.0), False)
