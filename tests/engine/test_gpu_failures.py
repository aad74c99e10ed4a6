"""What goes wrong on GPUs, from the messages and answers that torch gives there, and on the CPU where it can."""

from contextlib import contextmanager

import pytest
import torch
from torch.distributed import DistBackendError, DistNetworkError

from examples.regression.model import finetune
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.training.base.errors import InputError, OutOfMemoryError, explain
from stagetune.training.config import hardware
from stagetune.training.engine import worker
from stagetune.training.engine.world import occupy_device, resolve_precision
from tests.support.runs import launch_inline, run_inline


def nccl(detail):
    return DistBackendError(f"NCCL error in: NCCLUtils.cpp:94, NCCL version 2.27.5\n{detail}")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), True),
        (RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"), True),
        (RuntimeError("CUDA driver error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (
            nccl("ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\nCuda failure 2 'out of memory'"),
            True,
        ),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), False),
    ],
)
def test_lack_of_memory_is_known_whoever_reports_it(error, expected):
    assert isinstance(explain(error), OutOfMemoryError) == expected


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (nccl("ncclRemoteError: A call failed possibly due to a network error or a remote process exiting"), True),
        (
            nccl("ncclSystemError: System call failed.\nLast error:\nsocketProgress: Connection closed by remote peer"),
            True,
        ),
        (DistBackendError("NCCL communicator was aborted on rank 1."), True),
        (DistNetworkError("failed to recv, got 0 bytes"), True),
        (nccl("ncclInvalidUsage: invalid usage.\nLast error:\nDuplicate GPU detected : rank 0 and rank 1"), False),
        (nccl("ncclUnhandledCudaError: Call to CUDA function failed.\nLast error:\nCuda failure 700"), False),
        (nccl("ncclSystemError: System call failed.\nLast error:\nError while creating shared memory segment"), False),
    ],
)
def test_only_some_of_nccls_errors_mean_a_lost_peer(error, expected):
    assert worker._account(error, 1).secondhand == expected


def test_the_cpu_never_stands_in_for_a_gpu_unasked(monkeypatch):
    monkeypatch.setattr(hardware, "gpus", lambda: ("NVIDIA A100, 40960 MiB",) * 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"(?s)cannot use this machine's GPU \(NVIDIA A100.*runtime.device=cpu"):
        occupy_device("auto", 1)
    assert occupy_device("cpu", 1).type == "cpu"


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("The NVIDIA driver on your system is too old", "install a build"),
        ("CUDA error: out of memory", "stop the program"),
    ],
)
def test_a_gpu_that_torch_sees_and_cannot_start_is_refused(monkeypatch, message, fix):
    def fail(device):
        raise RuntimeError(message)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", fail)
    with pytest.raises(InputError, match=f"cannot use cuda:1: {message}\nFix: {fix}"):
        occupy_device("cuda", 1)


def test_bf16_is_asked_of_the_gpu_that_will_train(monkeypatch):
    current = [0]

    @contextmanager
    def switch(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", switch)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[-1] == 0)
    assert [resolve_precision("auto", torch.device("cuda", index)) for index in (0, 1)] == ["bf16", "fp32"]


def unrepeatable(job, world):
    torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))  # one of the few such operations on a CPU
    finetune(job, world)


@pytest.mark.slow
def test_a_model_that_cannot_be_repeatable_trains_with_a_warning_that_stays(toy):
    tried = []

    def launcher(spec, emit):
        if spec.stage != "finetune-predictor":
            return launch_inline(spec, emit)
        tried.append(spec.repeatable)
        return launch(spec.model_copy(update={"entry": f"{__name__}:unrepeatable"}), emit)

    for _ in range(2):
        result = run_inline(toy, "runtime.retries=0", "predictor.steps=5", launcher=launcher)
        assert any("no deterministic form of put_" in warning for warning in result.warnings)
    assert tried == [True, False]
