"""Probes of PyTorch on virtual GPUs. Prints, for each, null or the traceback of its failure.

Run on three GPUs with CUDA_VISIBLE_DEVICES=2,0.
"""

import contextlib
import copy
import ctypes
import io
import json
import os
import traceback
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from ranktape.virtual import run_on_host

HALF_TOLERANCE = {"atol": 0.02, "rtol": 0.02}


@contextlib.contextmanager
def raises(text, kind=RuntimeError):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"nothing raised, where {text!r} was expected")


def results_and_gradients(device, function, inputs):
    """`function` may be a module, whose parameters and buffers then count as well."""
    is_module = isinstance(function, nn.Module)
    if is_module:
        function = copy.deepcopy(function).to(device)
    inputs = [x.detach().to(device).requires_grad_(x.is_floating_point()) for x in inputs]
    output = function(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    assert output.device == torch.device(device)
    weights = torch.linspace(-1, 1, output.numel()).view(output.shape)
    output.backward(weights.to(output))
    leaves = [*inputs, *(function.parameters() if is_module else ())]
    results = [output, *(x.grad for x in leaves if x.requires_grad)]
    return [x.detach().cpu() for x in (*results, *(function.buffers() if is_module else ()))]


def same_as_cpu(function, *inputs, atol=1e-5, rtol=1e-4):
    actual = results_and_gradients("cuda:1", function, inputs)
    assert_close(actual, results_and_gradients("cpu", function, inputs), atol=atol, rtol=rtol)


def probe_counting_devices_does_not_start_cuda():
    assert torch.cuda._raw_device_count_nvml() == 3
    assert torch.cuda.device_count() == 2
    assert not torch.cuda.is_initialized()
    child = os.fork()
    if child == 0:
        os._exit(int(torch.cuda._is_in_bad_fork()))
    assert os.waitpid(child, 0)[1] == 0


def probe_devices_follow_the_visible_list():
    properties = [torch.cuda.get_device_properties(index) for index in range(2)]
    assert [each.pci_bus_id for each in properties] == [3, 1]
    uuids = torch.cuda._raw_device_uuid_nvml()
    assert [f"GPU-{each.uuid}" for each in properties] == [uuids[2], uuids[0]]
    assert properties[0].name == "ranktape virtual GPU"
    assert (properties[0].major, properties[0].multi_processor_count) == (8, 108)
    assert properties[0].total_memory == 40 << 30
    with raises("invalid device ordinal"):
        torch.cuda.set_device(2)


def probe_the_driver_is_virtual_and_suits_the_runtime():
    driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    assert driver.cuDeviceGetCount(ctypes.byref(number)) == 0
    assert number.value == 2
    assert driver.cuDriverGetVersion(ctypes.byref(number)) == 0
    assert number.value // 1000 == int(torch.version.cuda.split(".")[0])

    call, text = ctypes.c_void_p(), ctypes.c_char_p()
    lookup = (b"cuMemCreate", ctypes.byref(call), 12000, ctypes.c_uint64(0), None)
    assert driver.cuGetProcAddress_v2(*lookup) == 0
    driver.cuGetErrorString(ctypes.CFUNCTYPE(ctypes.c_int)(call.value)(), ctypes.byref(text))
    assert text.value.startswith(b"ranktape's virtual GPUs do not support cuMemCreate: leave it")


def probe_memory_is_counted_and_runs_out():
    torch.cuda.empty_cache()
    free, allocated = torch.cuda.mem_get_info(1)[0], torch.cuda.memory_allocated(1)
    block = torch.empty(30 << 30, dtype=torch.uint8, device="cuda:1")
    assert torch.cuda.mem_get_info(1)[0] == free - block.numel()
    with raises("out of memory", torch.OutOfMemoryError):
        torch.empty_like(block)
    block[:8].zero_().add(1)  # an op must not keep its operands alive
    del block
    assert torch.cuda.memory_allocated(1) == allocated
    torch.cuda.empty_cache()
    assert torch.cuda.mem_get_info(1)[0] == free


def probe_pinned_memory():
    host = torch.arange(6.0)
    pinned = host.pin_memory()
    assert pinned.is_pinned() and pinned[3:].is_pinned() and not host.is_pinned()
    pinned.copy_(pinned.to("cuda", non_blocking=True) * 2, non_blocking=True)
    torch.cuda.synchronize()
    assert_close(pinned, host * 2)


def probe_copies_between_devices_layouts_and_types():
    host = torch.randn(3, 4)
    for source in ("cpu", "cuda:0", "cuda:1"):
        for target in ("cpu", "cuda:0", "cuda:1"):
            wide = torch.zeros(2, 4, 6, dtype=torch.float64, device=target)
            wide[..., ::2] = host.to(source).T
            assert_close(wide.cpu()[1, :, ::2], host.T.double())
            assert wide[..., 1::2].count_nonzero() == 0
    complex_numbers = torch.randn(3, dtype=torch.complex64)
    assert_close(complex_numbers.cuda().conj().to("cuda:1").cpu(), complex_numbers.conj())
    assert_close((complex_numbers.cuda().conj() * 2).cpu(), complex_numbers.conj() * 2)


def probe_saving_and_loading():
    file, values = io.BytesIO(), torch.arange(4.0, device="cuda:1")
    torch.save(values, file)
    file.seek(0)
    assert_close(torch.load(file), values)


def probe_mixed_devices_raise_pytorchs_own_errors():
    first, second = torch.ones(2, 2, device="cuda:0"), torch.ones(2, 2, device="cuda:1")
    with raises("found at least two devices, cuda:0 and cuda:1"):
        first + second
    with raises("found at least two devices, cuda:0 and cpu"):
        first + torch.ones(2)
    with raises("weight is on cuda:1, different from other tensors on cuda:0"):
        nn.Conv2d(1, 1, 1).to("cuda:1")(first[None, None])
    with raises("Expected all tensors to be on the same device"):
        nn.Linear(2, 2).to("cuda:1")(first)
    with raises("Expected all tensors to be on the same device"):
        torch.tensor(1.0).add_(first[0, 0])
    with raises("weight"):  # the wording depends on the version
        nn.Conv2d(1, 1, 1)(first[None, None])


def probe_legal_mixes_of_devices_run_once():
    values = torch.arange(4.0, device="cuda:1")
    values.mul_(torch.tensor(2.0))
    values.index_put_((torch.tensor([0, 0]),), torch.tensor(1.0), accumulate=True)
    values[values > 5] = -1
    assert values[torch.tensor([3, 0, 1])].tolist() == [-1, 2, 2]
    pair = [torch.ones(1, device="cuda:0"), torch.ones(1, device="cuda:1")]
    torch._foreach_add_(pair, 1)
    assert [(x.get_device(), x.item()) for x in torch._foreach_neg(pair)] == [(0, -2), (1, -2)]


def probe_scalars_keep_their_meaning():
    for host in (torch.arange(1, 5), torch.arange(1.0, 5.0).half(), torch.tensor(3.0)):
        for op in (lambda x: x % 3, lambda x: 2.5 * x, lambda x: 7 // x, lambda x: x.fmod(1.5)):
            assert_close(op(host.cuda()).cpu(), op(host))


def probe_outputs_grow():
    values = torch.arange(300.0, device="cuda")
    for size in (0, 2, 1000):
        out = torch.zeros(size, device="cuda")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a non-empty output was resized
            assert torch.add(values, 1, out=out) is out
        assert out.tolist() == list(range(1, 301))


def probe_overlap_is_refused_as_on_a_gpu():
    values = torch.arange(4.0, device="cuda")
    with raises("refer to a single memory location"):
        values[1:].add_(values[:-1])


def probe_ops_whose_shape_depends_on_data():
    values = torch.tensor([3, 0, 3, 1], device="cuda:1")
    assert values.nonzero().flatten().tolist() == [0, 2, 3]
    assert values[values > 1].tolist() == values.masked_select(values > 1).tolist() == [3, 3]
    assert values.unique().tolist() == [0, 1, 3]
    assert torch.equal(values, values.clone())
    assert values.histc(4, 0, 3).tolist() == [1, 1, 0, 2]


def probe_random_numbers_follow_the_cuda_generator():
    def draw():
        return F.dropout(torch.rand(64, device="cuda:1")) + torch.randperm(64, device="cuda:1")

    torch.manual_seed(1)
    cpu_state, first, state, second = (
        torch.get_rng_state(),
        draw(),
        torch.cuda.get_rng_state(1),
        draw(),
    )
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), cpu_state)
    torch.cuda.set_rng_state(state, 1)
    assert torch.equal(draw(), second)
    torch.manual_seed(1)
    torch.rand(1, device="cuda:0")
    assert torch.equal(draw(), first)
    torch.manual_seed(2)
    assert not torch.equal(draw(), first)


def probe_explicit_generators():
    rates = torch.full((32,), 5.0, device="cuda")
    draws = [torch.poisson(rates, torch.Generator("cuda").manual_seed(s)) for s in (1, 1, 2)]
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])
    with raises("Expected a 'cuda' device type for generator but found 'cpu'"):
        rates.normal_(generator=torch.Generator())


def probe_dropout_and_its_recomputation():
    ones = torch.ones(4000, device="cuda", requires_grad=True)
    dropped = checkpoint(lambda x: F.dropout(x, 0.75), ones, use_reentrant=False)
    dropped.sum().backward()
    assert dropped.unique().tolist() == [0, 4]
    assert 0.9 < dropped.mean() < 1.1
    assert torch.equal(ones.grad, dropped)


def probe_convolution_and_batch_norm():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 2, groups=4)
    )
    same_as_cpu(model, torch.randn(3, 2, 6, 6))
    same_as_cpu(model.eval(), torch.randn(3, 2, 6, 6).to(memory_format=torch.channels_last))
    same_as_cpu(nn.ConvTranspose1d(2, 3, 2), torch.randn(2, 2, 5))


def probe_the_steps_of_sync_batch_norm():
    layer, x = nn.BatchNorm1d(3), torch.randn(7, 3, 2, requires_grad=True)
    nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)
    twin, grad = copy.deepcopy(layer).cuda().requires_grad_(False), torch.randn(7, 3, 2)
    expected = layer(x)
    expected.backward(grad)

    parts, grads = x.detach().cuda().split([2, 5]), grad.cuda().split([2, 5])
    counts = torch.tensor([4, 10], device="cuda")
    local = [torch.batch_norm_stats(part, layer.eps) for part in parts]
    means, invstds = map(torch.stack, zip(*local, strict=True))
    running = twin.running_mean, twin.running_var
    stats = torch.batch_norm_gather_stats_with_counts(
        parts[0], means, invstds, *running, layer.momentum, layer.eps, counts.float()
    )
    output = torch.batch_norm_elemt(parts[1], twin.weight, twin.bias, *stats, layer.eps)
    local = [
        torch.batch_norm_backward_reduce(*pair, *stats, twin.weight, True, True, True)
        for pair in zip(grads, parts, strict=True)
    ]
    sums = [first + second for first, second in zip(*local, strict=True)]
    grad_x = torch.batch_norm_backward_elemt(
        grads[1], parts[1], *stats, twin.weight, *sums[:2], counts.int()
    )
    assert_close(
        [output, grad_x, *sums[2:], *running],
        [expected[2:], x.grad[2:], layer.weight.grad, layer.bias.grad, *list(layer.buffers())[:2]],
        check_device=False,
    )


def probe_rms_norm():
    layer = nn.RMSNorm([3, 4])
    nn.init.normal_(layer.weight)
    same_as_cpu(layer, torch.randn(2, 5, 3, 4))
    same_as_cpu(nn.RMSNorm(4, elementwise_affine=False), torch.randn(2, 4))


def probe_recurrent_layers():
    for kind in (nn.LSTM, nn.GRU, nn.RNN):
        same_as_cpu(kind(3, 4, num_layers=2, bidirectional=True), torch.randn(5, 2, 3))
    same_as_cpu(nn.LSTMCell(3, 4, bias=False), torch.randn(2, 3))
    assert torch.backends.cudnn.enabled


def probe_grid_sampler():
    grid = torch.rand(2, 3, 3, 2) * 2.4 - 1.2
    same_as_cpu(lambda *xs: F.grid_sample(*xs, align_corners=True), torch.randn(2, 2, 4, 4), grid)


def probe_lu_without_pivots():
    matrices = (torch.randn(2, 3, 4) + 5 * torch.eye(3, 4)).cuda()
    _, lower, upper = torch.linalg.lu(matrices, pivot=False)
    assert_close([lower @ upper, lower, upper], [matrices, lower.tril(), upper.triu()])
    _, pivots, first_zero = torch.linalg.lu_factor_ex(torch.ones(3, 3).cuda(), pivot=False)
    assert (pivots.tolist(), first_zero.item()) == ([1, 2, 3], 2)


def probe_an_output_that_its_kernel_conjugates():
    def solve(matrix):
        factors = torch.linalg.lu_factor(matrix)
        return torch.linalg.lu_solve(*factors, matrix * 1j, left=False, out=matrix.new_empty(0))

    matrix = torch.randn(3, 3, dtype=torch.complex64)
    assert_close(solve(matrix.cuda()).cpu(), solve(matrix))


def probe_ctc_loss():
    targets = torch.tensor([1, 2, 3, 1], dtype=torch.int32)  # the form that cuDNN would take
    lengths = torch.tensor([6, 6], dtype=torch.int32), torch.tensor([2, 2], dtype=torch.int32)
    same_as_cpu(lambda x: F.ctc_loss(x.log_softmax(2), targets, *lengths), torch.randn(6, 2, 4))


def attention_on(backend, **options):
    def attend(query, *others):
        with sdpa_kernel(backend if query.is_cuda else SDPBackend.MATH):
            return F.scaled_dot_product_attention(query, *others, **options)

    return attend


def probe_efficient_attention():
    query, key, value = torch.randn(2, 2, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 16)
    backend = SDPBackend.EFFICIENT_ATTENTION
    same_as_cpu(attention_on(backend, is_causal=True, scale=0.5), query, key, value)
    same_as_cpu(attention_on(backend), query, key, value, torch.randn(2, 1, 5, 7))
    same_as_cpu(attention_on(backend), query, key, value, torch.ones(5, 7).tril(-1).bool())


def probe_flash_and_cudnn_attention():
    query, (key, value) = torch.randn(2, 4, 6, 8).half(), torch.randn(2, 2, 2, 6, 8).half()
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        attend = attention_on(backend, is_causal=True, enable_gqa=True)
        same_as_cpu(attend, query, key, value, **HALF_TOLERANCE)


def probe_attention_has_the_bits_of_the_cpu():
    def attend(*operands):
        return F.scaled_dot_product_attention(*operands, is_causal=True)

    same_as_cpu(attend, *torch.randn(3, 2, 2, 40, 8), atol=0, rtol=0)


def probe_attention_that_aligns_the_ends():
    for dtype, tolerance in ((torch.float32, {}), (torch.bfloat16, HALF_TOLERANCE)):
        query, (key, value) = torch.randn(2, 2, 3, 8), torch.randn(2, 2, 2, 7, 8)
        same_as_cpu(
            lambda *xs: F.scaled_dot_product_attention(*xs, causal_lower_right(3, 7)),
            *(x.to(dtype) for x in (query, key, value)),
            **tolerance,
        )


def probe_attention_over_packed_sequences():
    def attend(*operands):
        if operands[0].is_cuda:
            starts = torch.tensor([0, 2, 7], dtype=torch.int32, device=operands[0].device)
            settings = starts, starts, 5, 5, 0.0, True, False
            return torch.ops.aten._flash_attention_forward(*operands, *settings, window_size_left=2)
        is_seen = torch.block_diag(torch.ones(2, 2), torch.ones(5, 5)).tril().triu(-2).bool()
        heads_first = (x.transpose(0, 1) for x in operands)
        return F.scaled_dot_product_attention(*heads_first, is_seen).transpose(0, 1)

    same_as_cpu(attend, *torch.randn(3, 7, 2, 8).half(), **HALF_TOLERANCE)


def probe_attention_drops_the_same_weights_in_backward():
    for dtype in (torch.float32, torch.float16):
        query = torch.randn(1, 1, 8, 8, dtype=dtype, device="cuda")
        identity = torch.eye(8).to(query)[None, None].requires_grad_()
        weights = F.scaled_dot_product_attention(query, query, identity, dropout_p=0.5)
        weights.backward(identity.detach())
        assert 8 < weights.count_nonzero() < 56
        assert_close(identity.grad, weights.mT)


def probe_transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True), 2)
    x, padding = torch.randn(2, 5, 16), torch.ones(2, 5).triu(4).bool()
    same_as_cpu(model, x)
    twin = copy.deepcopy(model.eval()).cuda()
    with torch.inference_mode():
        output = twin(x.cuda(), src_key_padding_mask=padding.cuda())
        assert_close(output.cpu(), model(x, src_key_padding_mask=padding))


def probe_autocast():
    model = nn.Sequential(
        nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Linear(3, 3), nn.LogSoftmax(-1), nn.LayerNorm(3)
    )
    x = torch.randn(8, 2, 5)
    twin = copy.deepcopy(model).cuda()
    with torch.autocast("cuda"):
        assert twin[0](x.cuda()).dtype == torch.float16
        logits = twin[:3](x.cuda())
        assert logits.softmax(-1).dtype == torch.float32
        loss = twin[3](logits)[..., 0].mean()
    loss.backward()
    model[:4](x)[..., 0].mean().backward()
    assert_close(twin[0].weight.grad.cpu(), model[0].weight.grad, **HALF_TOLERANCE)
    with torch.autocast("cpu"):
        assert (x.cuda() @ x.cuda().mT).dtype == torch.float32


def probe_half_precision_computes_in_float_and_rounds_once():
    for dtype in (torch.float16, torch.bfloat16):
        a, b = torch.randn(2, 64, 64).to(dtype)
        product, added = a.float() @ b.float(), torch.addmm(a.float(), a.float(), b.float())
        a, b = a.cuda(), b.cuda()
        results = [a @ b, torch.mm(a, b, out=a.new_empty(0)), a.clone().addmm_(a, b)]
        expected = [x.to(dtype).cuda() for x in (product, product, added)]
        assert_close(results, expected, atol=0, rtol=0)
        wide = torch.empty(0, device="cuda")
        assert torch.equal(torch.mm(a, b, torch.float32, out=wide).cpu(), product)
    volume = torch.randn(1, 2, 4, 4, 4).half()  # which the CPU refuses to pool
    assert_close(F.avg_pool3d(volume.cuda(), 2).cpu(), F.avg_pool3d(volume.float(), 2).half())
    with raises("not implemented for 'Half'"):  # as a GPU refuses this
        torch.ones(2, device="cuda").half().bitwise_not()


def probe_a_foreach_op_counts_as_a_write():
    values = torch.ones(2, device="cuda", requires_grad=True).exp()
    with torch.no_grad():
        torch._foreach_mul_([values], 2)
    assert values._version == 1
    with raises("modified by an inplace operation"):
        values.sum().backward()


def probe_optimizers_and_the_gradient_scaler():
    def train(device, **options):
        weight = torch.linspace(-1, 1, 5, device=device).requires_grad_()
        optimizer = torch.optim.AdamW([weight], lr=0.1, **options)
        scaler = torch.amp.GradScaler(device)
        for factor in (1, float("inf"), 2, 3):
            optimizer.zero_grad()
            scaler.scale((weight**3).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        return weight.detach().cpu(), scaler.get_scale()

    for options in ({"foreach": False}, {"foreach": True}, {"fused": True}):
        assert_close(train("cuda", **options), train("cpu"))


def probe_default_device():
    with torch.device("cuda:1"):
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.0))
        output = model(torch.randn(4, 2))
    assert output.get_device() == 1
    assert_close(output.mean(0).cpu(), torch.zeros(2))


def probe_data_parallel():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2)), torch.randn(6, 4)
    twin, devices = copy.deepcopy(model).cuda(), set()
    twin[1].register_forward_hook(lambda _, inputs, output: devices.add(output.get_device()))
    output = nn.DataParallel(twin)(x.cuda())
    output.square().sum().backward()
    model(x).square().sum().backward()
    assert devices == {0, 1}
    assert_close(
        [output, twin[0].weight.grad], [model(x), model[0].weight.grad], check_device=False
    )


def probe_ops_that_pytorch_would_give_to_triton():
    same_as_cpu(torch.bmm, torch.randn(2, 64, 1), torch.randn(2, 1, 64))


def probe_compile_falls_back_and_says_so():
    def function(x):
        x = x.sin() @ x
        torch._dynamo.graph_break()
        return x.cos()

    with contextlib.redirect_stderr(io.StringIO()) as said:
        for options in ({}, {"mode": "reduce-overhead"}, {"backend": "cudagraphs"}):
            compiled = torch.compile(function, **options)
            same_as_cpu(lambda x, f=compiled: f(x) if x.is_cuda else function(x), torch.randn(3, 3))
    assert said.getvalue().count("uses the aot_eager backend") == 1


def probe_the_profiler_sees_the_host_side():
    with torch.profiler.profile() as profile:
        torch.ones(2, device="cuda").cumsum(0)
    assert "aten::cumsum" in {event.name for event in profile.events()}


def probe_freed_storage_is_refused():
    values = torch.ones(4, device="cuda")
    values.untyped_storage().resize_(0)
    with raises("a tensor of shape [4] has a storage of 0 bytes"):
        values + 1


def probe_what_cannot_run_fails_with_its_name():
    values = torch.ones(4, device="cuda")
    with raises("cannot run aten::_masked_scale", NotImplementedError):
        torch._masked_scale(values, values.byte(), 2.0)
    with raises("ranktape.virtual.run_on_host", NotImplementedError):
        torch._masked_scale(values, values.byte(), 2.0)
    with raises("cannot run aten::_to_sparse", NotImplementedError):
        values.to_sparse()
    with raises("do not support the CUDA kernel at::cuda::(anonymous namespace)::spin_kernel"):
        torch.cuda._sleep(1)
    with raises("ranktape's virtual GPUs do not support"):  # after NVRTC has compiled it
        torch.cuda.jiterator._create_jit_fn("template <class T> T same(T x) { return x; }")(values)
    with raises("do not support cudaIpcGetMemHandle"):
        values.untyped_storage()._share_cuda_()
    assert values.sum() == 4


def probe_the_job_can_give_an_op_a_way_to_run():
    values = torch.arange(4.0, device="cuda:1")
    run_on_host("aten::_masked_scale", lambda x, mask, scale: x * mask * scale)
    assert torch._masked_scale(values, (values > 1).byte(), 2.0).tolist() == [0, 0, 4, 6]

    library = torch.library.Library("extension", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: torch.from_numpy(x.numpy() * 2), "CPU")
    run_on_host("extension::twice")
    assert_close(torch.ops.extension.twice(values), values * 2)
    with raises("knows no op 'extension::thrice'", ValueError):
        run_on_host("extension::thrice")


def main():
    failures = {}
    for name, probe in list(globals().items()):
        if name.startswith("probe_"):
            failures[name] = None
            try:
                torch.manual_seed(0)
                probe()
            except Exception:
                failures[name] = traceback.format_exc()
    print(json.dumps(failures))


if __name__ == "__main__":
    main()
