"""What our builtins need from Triton's front end, the same when compiling and under the interpreter."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.language import core

_HERE = Path(__file__).parent
_LIBRARIES = (Path(triton.__file__).parent, Path(contextlib.__file__), _HERE, _HERE.parents[1] / "language")


def jit(function: Callable[..., Any]) -> Any:
    """`triton.jit` for a module that is imported late: compiled or interpreted as Triton's own library is."""
    return type(tl.sum)(function)


def unwrap(value: Any) -> Any:
    """The Python value of a constexpr, a Python tuple for a Triton one, and anything else as it is."""
    if isinstance(value, tl.constexpr):
        value = value.value
    return tuple(map(unwrap, value)) if isinstance(value, tl.tuple | tuple | list) else value


def shape_of(tensor: tl.tensor) -> tuple[int, ...]:
    return unwrap(tensor.shape)


class Frontend:
    """Emits operations at one call in a user's kernel; they carry that call's source location."""

    def __init__(self, semantic: Any, generator: Any) -> None:
        if semantic is None and triton.knobs.runtime.interpret:
            from triton.runtime.interpreter import interpreter_semantic

            semantic = interpreter_semantic
        if semantic is None:
            raise ValueError("row_view, gather and scatter can only be called inside a @triton.jit function")
        self._semantic, self._generator = semantic, generator

    @property
    def interpreting(self) -> bool:
        return type(self._semantic.builder).__name__ == "InterpreterBuilder"

    @property
    def in_gluon(self) -> bool:
        return type(self._semantic).__name__ == "GluonSemantic"

    @property
    def options(self) -> Any:
        """The backend's options for this compilation."""
        return self._semantic.builder.options

    @property
    def result_is_dropped(self) -> bool:
        """Whether the call is a statement of its own. The interpreter cannot tell."""
        return self._generator is not None and getattr(self._generator.cur_node, "_is_unused", False)

    def location(self) -> str:
        """The call's file:line."""
        if self._generator is not None:
            return f"{self._generator.file_name}:{self._generator.begin_line + self._generator.cur_node.lineno}"
        frames = (frame for frame in inspect.stack(0) if not any(map(Path(frame.filename).is_relative_to, _LIBRARIES)))
        user = next(frames)
        return f"{user.filename}:{user.lineno}"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """`frontend.where(...)` is `tl.where(...)`, and likewise for every other stock builtin."""
        return functools.partial(getattr(core, name), _semantic=self._semantic)

    def call(self, function: triton.JITFunction, *args: Any) -> Any:
        """Call a @triton.jit function. Arguments other than tensors are constexprs."""
        if self.interpreting:
            return function(*args)
        if self._generator is None:
            raise TypeError("a builtin that calls scatter must pass on `_generator` as well as `_semantic`")
        wrapped = [arg if isinstance(arg, tl.tensor) else tl.constexpr(arg) for arg in args]
        return self._generator.call_JitFunction(function, wrapped, {})

    def constant(self, value: float, dtype: tl.dtype) -> tl.tensor:
        return self._semantic.scalar_constant(value, dtype)

    def plus(self, left: tl.tensor, right: tl.tensor | int) -> tl.tensor:
        return self._semantic.add(left, right, sanitize_overflow=False)

    def times(self, left: tl.tensor, right: tl.tensor | int) -> tl.tensor:
        return self._semantic.mul(left, right, sanitize_overflow=False)

    def below(self, left: tl.tensor, right: tl.tensor | int) -> tl.tensor:
        return self._semantic.less_than(left, self._semantic.to_tensor(right))

    def not_negative(self, value: tl.tensor) -> tl.tensor:
        return self._semantic.greater_equal(value, self.constant(0, value.dtype))

    def all_of(self, conditions: Sequence[tl.tensor]) -> tl.tensor:
        result = functools.reduce(self._semantic.and_, conditions)
        if self.interpreting:  # It splats a scalar comparison with the type of what was compared.
            result.handle.data = result.handle.data.astype(bool)
        return result

    def set_attribute(self, result: tl.tensor, name: str, text: str) -> None:
        """Put a string attribute on the operation that yields `result`."""
        if not self.interpreting:
            result.handle.set_attr(name, self._semantic.builder.get_string_attr(text))

    def opaque(self, symbol: str, operands: Sequence[tl.tensor]) -> tl.tensor:
        """A pure call of `symbol` on tensors of one shape, with the type of the first."""
        builder, result_type = self._semantic.builder, operands[0].type
        handles = [operand.handle for operand in operands]
        call = builder.create_extern_elementwise("", "", symbol, handles, result_type.to_ir(builder), True)
        return tl.tensor(call, result_type)


@dataclass(frozen=True)
class RecordType(core.base_type):
    value_class: type["Record"]
    field_types: tuple[tl.dtype, ...]

    def __str__(self) -> str:
        return self.value_class.__name__

    def mangle(self) -> str:
        return "".join(filter(str.isalnum, self.value_class.__name__))

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        for field_type in self.field_types:
            field_type._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple["Record", int]:
        end = cursor + len(self.field_types)
        return self.value_class(*map(tl.tensor, handles[cursor:end], self.field_types)), end


class Record(core.base_value):
    """Scalars that travel as one value through calls, branches and loops.

    Of a loop-carried value that is not a tensor, Triton checks only that its class stays the same. So whatever is
    static about a record must be part of its class, and of that class's name.
    """

    def __init__(self, *fields: tl.tensor) -> None:
        self.fields = fields
        self.type = RecordType(type(self), tuple(field.type for field in fields))

    def _flatten_ir(self, handles: list[Any]) -> None:
        handles.extend(field.handle for field in self.fields)

    def _set_name(self, builder: Any, name: str) -> None:
        """The fields keep their own names."""
