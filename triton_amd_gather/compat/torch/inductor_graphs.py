"""What our graph passes need from Dynamo, AOTAutograd and Inductor."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource, ImportSource
from torch._functorch.partitioners import must_recompute
from torch._guards import TracingContext, detect_fake_mode
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table, triton_kernel_wrapper_functional
from torch._inductor import config, custom_graph_pass
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes.reinplace import _SCATTER_OP_TO_VIEW, inplaceable_foreach_ops, inplaceable_ops
from torch._inductor.pattern_matcher import fwd_only, stable_topological_sort
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.virtualized import V
from torch._library.triton import get_triton_kernels_for_op
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental import symbolic_shapes
from torch.fx.node import has_side_effect, map_arg
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

_JOINT, _BEFORE_SPLIT, _LATE = "joint_custom_pre_pass", "joint_custom_post_pass", "post_grad_custom_post_pass"
_UNKNOWN_SIZE = 256
library_grouped_mm = torch._grouped_mm
_INHERITED = ("stack_trace", "nn_module_stack", "source_fn_stack", "seq_nr", "custom", "original_aten", "from_node")
_PARTITIONING = ("partitioner_tag", "recompute", "ac_graph_id")


@dataclass(frozen=True)
class _Pass(CustomGraphPass):
    run: Callable[[Graph], None] | None
    mode: str | None
    key: str
    users: Any = None
    """The user's own pass, where a slot holds only one."""

    def __call__(self, graph: Graph, **named: bool) -> None:
        if self.users:
            self.users(graph, **named)
        if self.run:
            self.run(graph)

    def uuid(self) -> Any:
        """None keeps the graph out of the caches, as a user's pass with no key must."""
        if not self.users:
            return self.key
        theirs = self.users.uuid() if isinstance(self.users, CustomGraphPass) else None
        return (theirs, self.key) if theirs else None


def _passes_in(slot: str) -> list[Any]:
    held = getattr(config, slot)
    return list(held) if isinstance(held, list | tuple) else [held] if held else []


def _after_users(slot: str, run: Callable[[Graph], None] | None, mode: str | None, key: str) -> Any:
    if hasattr(custom_graph_pass, "get_custom_graph_passes"):  # From torch 2.13 on, a slot takes a list.
        return [*_passes_in(slot), _Pass(run, mode, key)]
    users, aware = getattr(config, slot), getattr(custom_graph_pass, "CustomInferenceAwareGraphPass", _Pass)
    return (type("_Pass", (_Pass, aware), {}) if isinstance(users, aware) else _Pass)(run, mode, key, users)


def _our_pass() -> _Pass | None:
    return next((p for p in _passes_in(_LATE) if isinstance(p, _Pass)), None)


def is_configured() -> bool:
    return _our_pass() is not None


def with_passes(
    key: str,
    mode: str | None = None,
    joint: Callable[[Graph], None] | None = None,
    before_split: Callable[[Graph], None] | None = None,
    late: Callable[[Graph], None] | None = None,
) -> dict[str, Any]:
    """Config that adds `key` to the graph caches' keys, and runs our passes after the user's own.

    `joint` sees the forward and backward graphs as one, and so does `before_split`, after Inductor's own passes.
    `late` sees each, just before buffers are reused in place.
    """
    slots = {_JOINT: joint, _BEFORE_SPLIT: before_split, _LATE: late}
    return {slot: _after_users(slot, run, mode, key) for slot, run in slots.items()}


def recompile_on_change(function: Callable[[], str]) -> None:
    """Make Dynamo compile the current frame anew once `function`, a global of its module, returns something else."""
    if TracingContext.try_get():
        package, *path = function.__module__.split(".")
        source = functools.reduce(AttrSource, [*path, function.__name__], ImportSource(package))
        install_guard(CallFunctionNoArgsSource(source).make_guard(GuardBuilder.EQUALS_MATCH))


def _nodes(module: torch.nn.Module) -> Iterator[Node]:
    return (node for inner in module.modules() if isinstance(inner, GraphModule) for node in inner.graph.nodes)


def tensors_in(module: torch.nn.Module, inputs: Sequence[Any] = ()) -> Iterator[torch.Tensor]:
    values = [node.meta.get("val", node.meta.get("example_value")) for node in _nodes(module)]
    return (value for value in tree_leaves([*inputs, *values]) if isinstance(value, torch.Tensor))


def has_user_kernels(module: torch.nn.Module) -> bool:
    def is_kernel(target: Any) -> bool:
        if isinstance(target, OpOverloadPacket):
            return any(is_kernel(getattr(target, name)) for name in target.overloads())
        if isinstance(target, OpOverload):
            return bool(get_triton_kernels_for_op(target._name))
        return isinstance(target, HigherOrderOperator) and target.name().startswith("triton_kernel_wrapper")

    return any(is_kernel(node.target) for node in _nodes(module))


def mode_of_kernels() -> str | None:
    """The mode for the kernels of the graph that is being generated. None if they cannot hold a gather."""
    ours = _our_pass()
    if ours is None:
        return None
    meta = V.graph.module.meta
    if "amd_gather_may_index" not in meta:
        integers = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
        indices = any(tensor.dtype in integers for tensor in tensors_in(V.graph.module))
        meta["amd_gather_may_index"] = indices or has_user_kernels(V.graph.module)
    return ours.mode if meta["amd_gather_may_index"] else None


def launches_from_python() -> bool:
    """Whether the graph that is being generated calls its kernels' own launchers, and takes no binary out of them."""
    return not (V.graph.cpp_wrapper or V.graph.aot_mode or config.cpp_wrapper or config.triton.store_cubin)


def value_of(argument: Any) -> Any:
    """`argument` with a fake tensor or a symbolic number in place of each node."""
    return map_arg(argument, lambda node: node.meta["val"])


def size_hint(size: int | torch.SymInt) -> int:
    """A likely value, which adds no guard."""
    hint = getattr(symbolic_shapes, "optimization_hint", None) or symbolic_shapes.size_hint  # torch 2.11
    return int(hint(size, fallback=_UNKNOWN_SIZE))


def written_as(node: Node) -> Any:
    """The op that `node` was decomposed from."""
    return getattr(node.meta.get("original_aten"), "overloadpacket", None)


def is_view(node: Node) -> bool:
    if node.target is torch.ops.aten._unsafe_view.default:
        return True
    return isinstance(node.target, OpOverload) and node.target.is_view


def share_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))


def in_backward(node: Node) -> bool:
    tag = node.meta.get("partitioner_tag")
    if tag == "must_be_in_backward":  # AOTAutograd gives this tag to a write to an input in an inference graph too.
        return any(map(in_backward, node.graph.find_nodes(op="placeholder")))
    return bool(tag == "is_backward")


def may_run_in_place(node: Node) -> bool:
    """Whether Inductor's `reinplace` pass may have `node` write to an operand, as a scatter or a kernel does."""
    is_listed = node.target in inplaceable_ops or node.target in inplaceable_foreach_ops
    return is_listed or node.target in _SCATTER_OP_TO_VIEW or isinstance(node.target, HigherOrderOperator)


def move_to_backward(node: Node) -> None:
    node.meta["partitioner_tag"] = "must_be_in_backward"
    node.meta.pop("recompute", None)


def is_recomputed(node: Node) -> bool:
    """Whether `node` is in a checkpoint, whose backward graph computes it again."""
    return bool(must_recompute(node))


def never_recompute(node: Node) -> None:
    """The partitioner honours this for a node that the forward graph needs, and that is no view."""
    for each in (node, *node.all_input_nodes) if node.target is operator.getitem else (node,):
        each.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def always_computed(op: OpOverload) -> OpOverload:
    """Make `op` count as needed by the forward graph even if none of its results depends on it."""
    return has_side_effect(op)


def save_call(op: OpOverload, argument: Node) -> Node:
    """Add a call to the forward graph whose result is saved. A memory budget of 0 saves only inputs."""
    graph = argument.graph
    last = graph.find_nodes(op="placeholder")[-1] if argument.op == "placeholder" else argument
    with graph.inserting_after(last):
        node = graph.call_function(op, (argument,))
    node.meta.update(val=evaluate(op, [argument]), partitioner_tag="is_forward")
    never_recompute(node)
    return node


def has_ck_tile() -> bool:
    """Whether torch knows ROCM_ALLOW_GROUP_GEMM_CK_TILE."""
    return bool(torch.__version__ >= "2.16.0.dev0")


def evaluate(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """`function` of the fake values of `arguments`."""
    values = value_of(arguments)
    with detect_fake_mode(values):
        return function(*values)


def tidy(graph: Graph) -> None:
    stable_topological_sort(graph)
    graph.eliminate_dead_code()


def _sources_of_sizes(graph: Graph, arguments: Sequence[Any]) -> Iterator[Node]:
    """A trace can use a symbolic size only if its symbols are among the inputs."""
    sizes = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.SymInt)]
    wanted = {symbol for size in sizes for symbol in size.node.expr.free_symbols}
    for node in graph.nodes if wanted else ():
        if isinstance(value := node.meta.get("val"), torch.SymInt) and value.node.expr in wanted:
            wanted.remove(value.node.expr)
            yield node


def replace(node: Node, function: Callable[..., torch.Tensor], arguments: Sequence[Any], like: Node) -> Node:
    """Put the trace of `function(*arguments)` in the place of `node`. The new nodes count as part of `like`.

    Returns the node of the result.
    """
    graph, inputs = node.graph, list[Node]()
    map_arg(arguments, inputs.append)
    inputs = list(dict.fromkeys([*inputs, *_sources_of_sizes(graph, arguments)]))

    def run(*values: Any) -> torch.Tensor:
        return function(*map_arg(arguments, dict(zip(inputs, values, strict=True)).__getitem__))

    values = value_of(inputs)
    with detect_fake_mode(values):
        traced = fwd_only(run, values, run_functional_passes=False).graph
    traced.eliminate_dead_code()
    copies = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
    with graph.inserting_before(node):
        result = graph.graph_copy(traced, copies)
    for new in set(copies.values()).difference(inputs):
        new.meta.update({key: like.meta[key] for key in (*_INHERITED, *_PARTITIONING) if key in like.meta})
    node.replace_all_uses_with(result)
    graph.erase_node(node)
    return result


@functools.cache
def _with_options(kernel: Any, num_warps: int, num_stages: int) -> Any:
    """Inductor takes launch options only from an autotuner."""
    return triton.autotune([triton.Config({}, num_warps=num_warps, num_stages=num_stages)], key=[])(kernel)


def trace_launch(kernel: Any, programs: int, arguments: dict[str, Any], written: str, **options: int) -> Any:
    """A launch in the functional form that Inductor compiles: it returns a new value for the argument `written`."""
    results = triton_kernel_wrapper_functional(
        kernel_idx=kernel_side_table.add_kernel(_with_options(kernel, **options)),
        constant_args_idx=kernel_side_table.add_constant_args({}),
        grid=[(programs, 1, 1)],
        tma_descriptor_metadata={},
        kwargs=arguments,
        tensors_to_clone=[written],
    )
    return results[written]


def tuned_matmuls() -> set[str]:
    """The kinds of matmul that compete under max-autotune, such as "ATEN" and "TRITON". Empty without it."""
    if not (config.max_autotune or config.max_autotune_gemm):
        return set()
    return {name.strip() for name in config.max_autotune_gemm_backends.upper().split(",")}


def is_ahead_of_time() -> bool:
    """Whether AOTInductor is compiling. What it packages runs with no Python, and so checks no guard."""
    return bool(V.aot_compilation)


def may_time() -> bool:
    """Inductor's own deterministic mode forbids a choice by timing that changes the numbers."""
    return not config.deterministic


def times_of(candidates: Callable[[], Sequence[Callable[[], object]]], device: torch.device) -> list[float]:
    """How long each call takes. They are made and run on real tensors, outside the compiler's modes."""
    with no_dispatch(), torch.no_grad():
        return [benchmarker.benchmark(call, device=device) for call in candidates()]
