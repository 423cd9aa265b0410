"""`torch.cuda` itself: generators, streams, events, memory and the legacy types."""

import os
import subprocess
import sys
import time

import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader


def test_the_gpu_has_a_generator_of_its_own(gpus):
    def body(ctx):
        ones = torch.ones(256, device=ctx.device, requires_grad=True)
        torch.manual_seed(5)
        state, cpu_state = torch.cuda.get_rng_state(), torch.get_rng_state()
        first, second = F.dropout(ones), F.dropout(ones)
        assert state.view(torch.long).tolist() == [5, 0]
        assert not first.equal(second)
        assert torch.get_rng_state().equal(cpu_state)
        torch.cuda.set_rng_state(state)
        again = checkpoint(F.dropout, ones, use_reentrant=False)
        again.sum().backward()
        assert again.equal(first)
        assert ones.grad.equal(first)
        torch.manual_seed(5)
        assert not torch.rand(9, device=ctx.device).cpu().equal(torch.rand(9))

    gpus.run(body, 1)


def test_attention_draws_random_numbers_only_with_dropout(gpus):
    def body(ctx):
        rows = torch.ones(1, 2, 4, 8, device=ctx.device, dtype=torch.bfloat16)
        state = torch.cuda.get_rng_state()
        F.scaled_dot_product_attention(rows, rows, rows, is_causal=True)
        assert torch.cuda.get_rng_state().equal(state)
        F.scaled_dot_product_attention(rows, rows, rows, dropout_p=0.5)
        assert not torch.cuda.get_rng_state().equal(state)

    gpus.run(body, 1)


def test_a_product_in_float32_may_be_written_in_place(gpus):
    def body(ctx):
        halves = torch.full((2, 257), 1.0, device=ctx.device, dtype=torch.bfloat16)
        total = torch.ones(2, 2, device=ctx.device)
        torch.addmm(total, halves, halves.T, out_dtype=torch.float32, out=total)
        assert total.tolist() == [[258.0] * 2] * 2  # bfloat16 cannot hold 257

    gpus.run(body, 1)


def test_streams_and_events(gpus):
    def body(ctx):
        side, usual = torch.cuda.Stream(priority=-1), torch.cuda.current_stream()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        assert side != usual == torch.cuda.default_stream()
        start.record()
        start.synchronize()
        side.wait_stream(usual)
        with torch.cuda.stream(side), torch.cuda.nvtx.range("work"):
            assert torch.cuda.current_stream() == side
            value = torch.ones(2, device=ctx.device)
            time.sleep(0.02)
            end.record()
        usual.wait_event(end)
        torch.accelerator.current_stream().wait_stream(side)
        torch.accelerator.current_stream().wait_event(end)
        value.record_stream(usual)
        torch.cuda.synchronize()
        assert torch.cuda.current_stream() == usual
        assert end.query()
        assert start.elapsed_time(end) >= 19

    gpus.run(body, 1)


def test_memory_statistics_follow_the_tensors(gpus):
    def body(ctx):
        torch.cuda.reset_peak_memory_stats()
        before, seen = torch.cuda.memory_allocated(), []
        kept = torch.ones(1000, device=ctx.device)
        seen.append(torch.cuda.memory_allocated() - before)
        doubled = kept * 2
        seen.append(torch.cuda.memory_allocated() - before)
        del doubled
        kept.untyped_storage().resize_(0)
        seen += [torch.cuda.memory_allocated() - before, torch.cuda.max_memory_allocated() - before]
        assert "Allocated memory" in torch.cuda.memory_summary()
        free, total = torch.cuda.mem_get_info()
        assert 0 < free <= total
        return seen

    assert gpus.run(body, 1) == [[4096, 8192, 0, 8192]]


def test_a_loader_with_workers_pins_its_batches(gpus):
    def body(ctx):
        loader = DataLoader(torch.arange(4), batch_size=2, num_workers=1, pin_memory=True)
        assert not torch.ones(2).is_pinned()
        return [(each.is_pinned(), each.cuda(non_blocking=True).tolist()) for each in loader]

    assert gpus.run(body, 1) == [[(True, [0, 1]), (True, [2, 3])]]


def test_a_program_that_a_rank_starts_has_the_gpus(emulated):
    def body(ctx):
        code = "import torch; print(torch.cuda.device_count(), torch.ones(1).cuda().device)"
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": "3,5"}
        return subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)

    assert emulated.run(body, 1, timeout=180) == ["2 cuda:0\n"]


def test_the_legacy_types(gpus):
    def body(ctx):
        assert isinstance(torch.ones(1).cuda(), torch.cuda.FloatTensor)
        assert not isinstance(torch.ones(1), torch.cuda.FloatTensor)
        torch.set_default_tensor_type(torch.cuda.DoubleTensor)
        return torch.ones(1).type()

    assert gpus.run(body, 1) == ["torch.cuda.DoubleTensor"]


def test_a_profile_of_the_gpu_can_be_taken(gpus):
    def body(ctx):
        from torch.profiler import ProfilerActivity, profile

        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as taken:
            torch.ones(2, device=ctx.device).exp()
        return [event.key for event in taken.key_averages()]

    assert "aten::exp" in gpus.run(body, 1)[0]
