"""`explain`, for a compiled kernel or for whatever `torch.compile` launches."""

from typing import Any

from triton.runtime import KernelInterface

from .. import report
from ..compat.torch import inductor_hooks


def explain(compiled: Any, /, *args: Any, **kwargs: Any) -> report.Sites:
    """What became of each gather and scatter.

    `compiled` is a compiled kernel, which is what `kernel[grid](...)` and `triton.compile` return. Or it is a function
    or module that runs code from `torch.compile`: then it is called once, with the other arguments, and the result
    covers every kernel that Inductor launched.
    """
    if not callable(compiled) or isinstance(compiled, KernelInterface):
        if args or kwargs:
            raise TypeError(f"only a function from torch.compile takes arguments here, not {type(compiled).__name__}")
        return report.explain(compiled)
    from ..compat.torch.inductor_launches import launched_kernels

    inductor_hooks.install_and_recompile()
    with launched_kernels() as kernels:
        compiled(*args, **kwargs)
    if not kernels:
        raise ValueError("the call launched no Triton kernel of torch.compile; CPU tensors need tag.simulate(arch)")
    return report.Sites(report.Site(**site) for kernel in kernels.values() for site in kernel.get("gather_sites", ()))
