"""A stand-in for a GPU: CPU tensors that say they are elsewhere, and fail where the two mix."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda")
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "backward"}


def is_there(tensor):
    return tensor.__dict__.get("is_there", False)


def names_it(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class SecondDevice(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name in ("__get__", "__set__"):
            return self.attribute(func, *args)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self.moved(func, args, kwargs)
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        there = any(map(is_there, tensors))
        if name in ("__getitem__", "__setitem__") and is_there(args[0]):  # Indices may stay here.
            tensors = [one for one in (args[0], *args[2:]) if isinstance(one, Tensor)]
        if (
            there
            and name not in MAY_MIX
            and any(one.dim() and not is_there(one) for one in tensors)
        ):
            raise RuntimeError(f"{name} got tensors on two devices")
        if there and name in ("numpy", "__array__"):
            raise RuntimeError("numpy got a tensor that is not on the CPU")
        if kwargs.get("device") is not None:
            there = names_it(kwargs["device"])
            kwargs["device"] = "cpu" if there else kwargs["device"]
        result = func(*args, **kwargs)
        for one in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
            if isinstance(one, Tensor) and name != "copy_":
                one.is_there = there
        return result

    def attribute(self, func, tensor, *value):
        key = getattr(func.__self__, "__name__", "")
        if value and key == "data":
            tensor.is_there = is_there(value[0])
        if key == "device" and is_there(tensor):
            return GPU
        result = func(tensor, *value)
        if isinstance(result, Tensor):
            result.is_there = is_there(tensor)
        return result

    def moved(self, func, args, kwargs):
        tensor, *how = args
        given = [*how, *kwargs.values()]
        places = [one for one in given if isinstance(one, str | torch.device | Tensor)]
        there = is_there(tensor) and func.__name__ == "to"
        if places:
            there = is_there(places[0]) if isinstance(places[0], Tensor) else names_it(places[0])
        how = ["cpu" if names_it(one) else one for one in how]
        result = func(
            tensor, *how, **{key: "cpu" if names_it(one) else one for key, one in kwargs.items()}
        )
        result = result.clone() if result is tensor and there != is_there(tensor) else result
        result.is_there = there
        return result
