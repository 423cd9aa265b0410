"""Training on the GPU gives what it gives on the CPU, alone and under each of torch's wrappers."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from shardcase import assert_matches


def _mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))


def _batch(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def _output_and_gradients(module, inputs):
    inputs = inputs.clone().requires_grad_()
    output = module(inputs)
    output = output[0] if isinstance(output, tuple) else output
    (output * _batch(*output.shape).to(output.device)).sum().backward()
    return output.detach(), inputs.grad, [parameter.grad for parameter in module.parameters()]


MODULES = {
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.0), (5, 3, 8)),
    "lstm": (lambda: nn.LSTM(4, 6, 2), (5, 3, 4)),
    "gru": (lambda: nn.GRU(4, 6, 2), (5, 3, 4)),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.ELU()), (3, 2, 5, 5)),
    "batch norm": (lambda: nn.BatchNorm1d(4), (6, 4)),
    "rms norm": (lambda: nn.RMSNorm(4), (6, 4)),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_gives_the_cpus_gradients(gpus, name):
    def body(ctx):
        from torch.backends import cudnn

        cudnn.allow_tf32 = False
        make, shape = MODULES[name]
        on_cpu = make()
        on_gpu = copy.deepcopy(on_cpu).to(ctx.device)
        found = _output_and_gradients(on_gpu, _batch(*shape).to(ctx.device))
        expected = _output_and_gradients(on_cpu, _batch(*shape))
        torch.testing.assert_close(found, expected, check_device=False, atol=1e-4, rtol=1e-4)

    gpus.run(body, 1)


@pytest.mark.parametrize(
    ("dtype", "masked", "kernel"),
    [
        (torch.bfloat16, False, "FlashAttention"),
        (torch.float32, False, "EfficientAttention"),
        (torch.float32, True, "EfficientAttention"),
    ],
)
def test_attention_takes_a_fused_kernel_and_gives_the_plain_result(emulated, dtype, masked, kernel):
    def body(ctx):
        inputs = _batch(3, 2, 4, 5, 8).to(ctx.device, dtype).requires_grad_()
        causal = torch.ones(5, 5, dtype=torch.bool, device=ctx.device).tril()
        options = {"attn_mask": causal} if masked else {"is_causal": True}
        output = F.scaled_dot_product_attention(*inputs, **options)
        query, key, value = inputs.double()
        plain = (query @ key.mT / 8**0.5).masked_fill(~causal, -torch.inf).softmax(-1) @ value
        found, expected = (
            (each.to(dtype), torch.autograd.grad(each.square().sum(), inputs))
            for each in (output, plain)
        )
        torch.testing.assert_close(found, expected, atol=20 * torch.finfo(dtype).eps, rtol=0.02)
        return output.grad_fn.name()

    assert kernel in emulated.run(body, 1)[0]


def test_an_encoder_with_padding_runs_in_inference(gpus):
    def body(ctx):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        encoder, inputs = nn.TransformerEncoder(layer, 1).eval(), _batch(2, 3, 8)
        padding = torch.tensor([[False, False, True], [False, False, False]])
        with torch.no_grad():
            expected = encoder(inputs, src_key_padding_mask=padding)
            found = encoder.cuda()(inputs.cuda(), src_key_padding_mask=padding.cuda())
        return found[~padding], expected[~padding]

    torch.testing.assert_close(*gpus.run(body, 1)[0], atol=1e-3, rtol=1e-3)


def _ddp(model, ctx):
    return nn.parallel.DistributedDataParallel(model, [ctx.device])


def _fsdp1(model, ctx):
    from torch.distributed.fsdp import FullyShardedDataParallel

    return FullyShardedDataParallel(model, device_id=ctx.device, use_orig_params=True)


def _fsdp2(model, ctx, **options):
    from torch.distributed.fsdp import fully_shard

    fully_shard(model[0], **options)
    return fully_shard(model, **options)


def _offloaded(model, ctx):
    from torch.distributed.fsdp import CPUOffloadPolicy

    return _fsdp2(model, ctx, offload_policy=CPUOffloadPolicy())


def _tensor_parallel(model, ctx):
    from torch.distributed.tensor import parallel

    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, dist.init_device_mesh("cuda", (2,)), plan)


def _compiled(model, ctx):
    return torch.compile(_ddp(model, ctx), mode="max-autotune")


def _train(model, inputs, **options):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, **options)
    for _ in range(3):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("wrap", [_ddp, _fsdp1, _fsdp2, _offloaded, _tensor_parallel, _compiled])
def test_a_wrapped_model_trains_as_the_plain_one_does_on_the_cpu(gpus, wrap):
    def body(ctx):
        plain, inputs = _mlp(), _batch(4, 8)
        model = wrap(_mlp().to(ctx.device), ctx)
        own = inputs if wrap is _tensor_parallel else inputs.chunk(2)[ctx.rank]
        _train(model, own.to(ctx.device), fused=True)
        _train(plain, inputs)
        output = model(inputs.to(ctx.device))
        return (output + 0).detach(), plain(inputs).detach()

    for found, expected in gpus.run(body, 2, timeout=300):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_one_process_drives_several_gpus(emulated):
    def body(ctx):
        spread = nn.DataParallel(_mlp().to(ctx.device), [ctx.rank, 1 - ctx.rank])
        found = _output_and_gradients(spread, _batch(5, 8).to(ctx.device))
        return found, _output_and_gradients(_mlp(), _batch(5, 8))

    for found, expected in emulated.run(body, 2):
        torch.testing.assert_close(found, expected)


def test_context_parallel_attention_is_that_of_the_whole_sequence(emulated):
    def body(ctx):
        from torch.distributed.tensor.experimental import _attention, context_parallel

        mesh, inputs = dist.init_device_mesh("cuda", (2,)), list(_batch(3, 1, 2, 128, 8).cuda())
        whole = F.scaled_dot_product_attention(*inputs, is_causal=True)
        inputs = [each.clone() for each in inputs]
        with context_parallel(mesh, buffers=inputs, buffer_seq_dims=[2, 2, 2]):
            own = F.scaled_dot_product_attention(*inputs, is_causal=True)
        assert own.size(2) == 64
        return _attention.context_parallel_unshard(mesh, [own], [2])[0], whole

    for found, expected in emulated.run(body, 2):
        torch.testing.assert_close(found, expected)


def test_batch_norm_over_two_ranks_is_that_of_the_whole_batch(gpus):
    def body(ctx):
        inputs, weights = _batch(2, 6, 4, 3)
        whole, synced = nn.BatchNorm1d(4), nn.SyncBatchNorm(4).to(ctx.device)
        rows = slice(0, 2) if ctx.rank == 0 else slice(2, 6)
        own = inputs[rows].to(ctx.device).requires_grad_()
        (synced(own) * weights[rows].to(ctx.device)).sum().backward()
        inputs = inputs.clone().requires_grad_()
        (whole(inputs) * weights).sum().backward()
        for parameter in synced.parameters():
            dist.all_reduce(parameter.grad)
        found = own.grad, synced.weight.grad, synced.bias.grad, synced.state_dict()
        return found, (inputs.grad[rows], whole.weight.grad, whole.bias.grad, whole.state_dict())

    for found, expected in gpus.run(body, 2):
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_a_pipeline_gives_the_whole_models_gradients(gpus):
    def body(ctx):
        from torch.distributed.pipelining import PipelineStage, Schedule1F1B

        plain, inputs = _mlp(), _batch(4, 8)
        F.mse_loss(plain(inputs), inputs).backward()
        own = slice(0, 2) if ctx.rank == 0 else slice(2, 3)
        part, inputs = _mlp()[own].to(ctx.device), inputs.to(ctx.device)
        schedule = Schedule1F1B(PipelineStage(part, ctx.rank, 2, ctx.device), 2, F.mse_loss)
        if ctx.rank == 0:
            schedule.step(inputs)
        else:
            schedule.step(target=inputs)
        return [[p.grad for p in each.parameters()] for each in (part, plain[own])]

    for found, expected in gpus.run(body, 2, timeout=120):
        assert_matches(found, expected)


@pytest.mark.parametrize("in_the_background", [False, True])
def test_a_sharded_checkpoint_comes_back_whole(gpus, tmp_path, in_the_background):
    def body(ctx):
        import torch.distributed.checkpoint as dcp

        state = _fsdp2(_mlp().to(ctx.device), ctx).state_dict()
        if in_the_background:
            group = dist.new_group(backend="gloo")
            dcp.async_save(state, checkpoint_id=tmp_path, process_group=group).result()
        else:
            dcp.save(state, checkpoint_id=tmp_path)
        loaded = {
            name: torch.zeros_like(value) for name, value in _mlp().cuda().state_dict().items()
        }
        dcp.load(loaded, checkpoint_id=tmp_path)
        return loaded

    assert_matches(gpus.run(body, 2, timeout=120)[1], dict(_mlp().state_dict()), exact=True)


def test_the_scaler_skips_an_overflow_and_then_steps(gpus):
    def body(ctx):
        model, scaler = (
            _mlp().to(ctx.device),
            torch.GradScaler(init_scale=2.0**30, backoff_factor=2**-20),
        )
        optimizer, history = torch.optim.AdamW(model.parameters(), fused=True), []
        for _ in range(2):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss = model(_batch(4, 8).to(ctx.device)).log_softmax(-1)[:, 0].mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            history.append((scaler.get_scale(), model[0].weight.cpu().equal(_mlp()[0].weight)))
        return history

    assert gpus.run(body, 1) == [[(1024, True), (1024, False)]]
