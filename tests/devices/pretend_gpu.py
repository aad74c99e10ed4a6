"""A GPU for machines without one: the `meta` device, with the values of its tensors kept on the CPU behind its back.

Code takes the branches that it takes on CUDA, and computes real results. As on CUDA, an operation on tensors of two
devices fails. Whatever would make the host wait for a GPU is noted in `waits`, except waits inside CUDA's own kernels.
Autocast is only tracked: everything is computed in fp32.
"""

import traceback
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("meta")
aten = torch.ops.aten
_COPIES = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


class DeviceMistake(AssertionError):
    pass


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _is_gpu(device):
    return device is not None and torch.device(device).type == GPU.type


def _laid_out_like(tensor, storage):
    empty = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    return empty.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _values(leaf):
    if not (isinstance(leaf, torch.Tensor) and leaf.is_meta):
        return leaf
    return _laid_out_like(leaf, leaf.untyped_storage().values if leaf.numel() else torch.UntypedStorage(0))


def _hidden(leaf):
    if not isinstance(leaf, torch.Tensor):
        return leaf
    storage = torch.UntypedStorage(leaf.untyped_storage().nbytes(), device=GPU)
    storage.values = leaf.untyped_storage()
    return _laid_out_like(leaf, storage)


class _Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        on_gpu = any(tensor.is_meta for tensor in _tensors((args, kwargs)))
        if not (on_gpu or _is_gpu(kwargs.get("device"))):
            return operation(*args, **kwargs)
        with self:  # inference mode hands over whole what autograd would have taken apart
            if (result := operation.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)
        stays = _is_gpu(kwargs.get("device") or GPU)
        self._check(operation, args, kwargs, stays)
        on_cpu = kwargs | {"device": torch.device("cpu")} if "device" in kwargs else kwargs
        result = operation(*tree_map(_values, args), **tree_map(_values, on_cpu))
        if operation._schema.is_mutable:
            return None if result is None else kwargs.get("out", args[0])
        return tree_map(_hidden, result) if stays else result

    def _check(self, operation, args, kwargs, stays):
        kind, given = operation.overloadpacket, _tensors((args, kwargs))
        if kind in _COPIES:
            source = given[-1]
            crosses = source.is_meta != (args[0].is_meta if kind is aten.copy_ else stays)
            waits = crosses and not (kwargs.get("non_blocking") and hasattr(source.untyped_storage(), "pinned"))
        elif kind in _INDEXING and args[0].is_meta:  # indices may be on the CPU, and are copied over
            waits = any(index.is_cpu or index.dtype == torch.bool for index in _tensors(args[1]))
        elif any(tensor.is_meta for tensor in given) and any(tensor.is_cpu and tensor.ndim for tensor in given):
            raise DeviceMistake(f"{operation} was given tensors on the GPU and on the CPU")
        else:
            waits = bool(_READS & set(operation.tags)) and kwargs.get("output_size") is None
        if waits:
            caller = next(frame for frame in reversed(traceback.extract_stack()) if _is_outside_torch(frame.filename))
            self.waits.append(f"{operation} in {caller.name}: {caller.line}")


def _is_outside_torch(file):
    return file != __file__ and "/torch/" not in file


class _Calls(TorchFunctionMode):
    """What never reaches the dispatcher. Above all, torch drops Python's data on its way to the meta device."""

    def __init__(self):
        super().__init__()
        self.autocasts = [False]

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.pin_memory:
            pinned = args[0].clone()
            pinned.untyped_storage().pinned = True
            return pinned
        if function is torch.lstm and self.autocasts[-1]:
            raise DeviceMistake("under autocast cuDNN runs an LSTM in fp16, whatever the precision")
        if function in _FROM_DATA and not isinstance(args[-1], torch.Tensor):
            like = {"device": args[0].device, "dtype": args[0].dtype} if len(args) > 1 else {}
            if _is_gpu((like | kwargs).get("device")):
                return torch.tensor(args[-1], dtype=(like | kwargs).get("dtype")).to(GPU)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(part) if isinstance(part, list | np.ndarray) else part for part in parts)
            args = (args[0], index, *args[2:])
        return function(*args, **kwargs)

    @contextmanager
    def autocast(self, device_type, dtype=None, enabled=True, **_):
        self.autocasts.append(enabled if _is_gpu(device_type) else self.autocasts[-1])
        try:
            yield
        finally:
            self.autocasts.pop()


def _swapping(move):
    """Or moving a model unties its weights. Only while it moves: an LSTM cannot load its weights by swapping."""

    def swapped(*given, **named):
        with patch("torch.__future__._swap_module_params_on_conversion", True):
            return move(*given, **named)

    return swapped


@contextmanager
def pretend_gpu():
    """Yields the list of waits, which grows."""
    calls, operations = _Calls(), _Operations()
    with (
        patch("torch.autocast", calls.autocast),
        patch("torch.is_autocast_enabled", lambda *_: False),
        patch("torch.optim.adam._device_dtype_check_for_fused"),
        patch("torch.nn.utils.clip_grad._device_has_foreach_support"),
        patch("torch.nn.Module.to", _swapping(torch.nn.Module.to)),
        patch.dict("stagetune.training.forecasting.model.network._BATCH_BYTES", meta=1 << 28),
        calls,
        operations,
    ):
        yield operations.waits
