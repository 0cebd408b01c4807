"""An accelerator that computes on the CPU, and refuses to mix its tensors with the host's.

Importing this changes torch for good, so it is for a process of its own. It knows nothing of
autocast, pinned memory or which kernels CUDA has.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
vars(torch.standin).update(
    get_amp_supported_dtype=lambda: [torch.bfloat16],
    manual_seed_all=torch.default_generator.manual_seed,
    _is_in_bad_fork=bool,
)
torch.__future__.set_overwrite_module_params_on_conversion(True)  # `.data =` keeps the old class.
DEVICE = torch.device("standin:0")


class Placed(torch.Tensor):
    """Says that it is on DEVICE. Its numbers are in `held`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        return cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )

    def __init__(self, held):
        self.held = held

    def __repr__(self):
        return f"Placed({self.held!r})"

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


class StandIn(TorchDispatchMode):
    """Within it, tensors can be made on DEVICE and moved there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return compute(operation, args, kwargs or {})


def may_mix(operation, args):
    """As on CUDA: copying is allowed, and so is indexing the device's tensor from the host."""
    name = operation.overloadpacket.__name__.strip("_")
    indexing = name in ("index", "index_put", "index_put_impl")
    return name == "copy" or (indexing and isinstance(args[0], Placed))


def require_one_shape(lists):
    """CUDA's fused optimisers do, where the CPU's take any tensors of the same size in memory."""
    for tensors in zip(*filter(None, lists), strict=True):
        if len({tensor.shape for tensor in tensors if tensor.ndim}) > 1:
            raise RuntimeError("a parameter, its gradient and its moments differ in shape")


def compute(operation, args, kwargs):
    given = [leaf for leaf in tree_leaves([args, kwargs]) if torch.is_tensor(leaf)]
    placed = {id(tensor.held): tensor for tensor in given if isinstance(tensor, Placed)}
    from_host = any(tensor.ndim and not isinstance(tensor, Placed) for tensor in given)
    if placed and from_host and not may_mix(operation, args):
        raise RuntimeError(f"{operation} was given tensors of two devices")
    if placed and operation.__name__.startswith(("_fused_sgd", "_fused_adam")):
        require_one_shape(args)

    onto_device = bool(placed)
    if kwargs.get("device") is not None:
        onto_device = torch.device(kwargs["device"]).type == DEVICE.type
        kwargs = {**kwargs, "device": "cpu"}
    args, kwargs = tree_map_only(Placed, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*args, **kwargs)

    def returned(tensor):
        if operation._schema.is_mutable and any(
            tensor is leaf for leaf in tree_leaves([args, kwargs])
        ):
            return placed.get(id(tensor), tensor)
        return Placed(tensor) if onto_device else tensor

    return tree_map_only(torch.Tensor, returned, result)
