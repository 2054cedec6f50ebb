"""Other projects' Python, read at run time. No third-party source is kept here.

Packages are never installed. Their text is unpacked from a pinned wheel, and a module's top-level statement is run only
when something asks for the name that it binds. Only the question "which GPU is this?" is answered here. aiter has no
current wheel: set $CORPUS_AITER to a checkout of github.com/ROCm/aiter at AITER_COMMIT. Files stay in $CORPUS_CACHE.
"""

import __future__

import ast
import builtins
import contextlib
import functools
import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
import types
import zipfile
from pathlib import Path
from types import SimpleNamespace as Bag
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

AITER_COMMIT = "e4048607a535ace3a2b51ded31b1c8c2d45c0879"
WHEELS = {  # import name: distribution, version, sha256
    "vllm": ("vllm", "0.33.0", "4b6bdec4ab269990bf70d45a3c1e94c3760a27064513760193b26d6f0da883aa"),
    "liger_kernel": ("liger-kernel", "0.8.5", "60789cd576af073ab9b192b570d2597fd0cdad489cd62fb44fb16256d43754c9"),
    "sglang": ("sglang", "0.5.23", "00b3cd5b265ac76c64185fbb6b95424f324ddd9f428d0306b77bc9db9d859937"),
    "unsloth": ("unsloth", "2026.10.9", "feb40b99bc4f8c543a36cbd0fe6e1410d6e4ac16bd4d0c731f607adce3d63bb0"),
    "axolotl": ("axolotl", "0.21.0", "5db0468897d1f3a80fa2becc80dd4409f378ce887dcb2c98854dc70b38196391"),
    "fbgemm_gpu": ("fbgemm-gpu-genai", "1.9.0", "5b9486751adc207e5da74c73569055b74166e274eccbf26922cfbfc229a17cc5"),
}
_PIP = shlex.split(
    "-m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: "
    "--platform manylinux_2_28_x86_64 --platform manylinux_2_34_x86_64"
)


def is_at_hand(module: str) -> bool:
    return not module.startswith("aiter") or "CORPUS_AITER" in os.environ


def source_root(package: str) -> Path:
    if package == "aiter":
        return Path(os.environ["CORPUS_AITER"])
    if package == "triton_kernels":
        return source_root("vllm") / "vllm" / "third_party"
    name, version, sha256 = WHEELS[package]
    cache = Path(os.environ.get("CORPUS_CACHE") or Path(tempfile.gettempdir(), "gather-corpus"))
    root = cache / package
    if not root.exists():
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            python = "3.12" if package == "axolotl" else "3.11"
            subprocess.run(
                [sys.executable, *_PIP, "--python-version", python, "--dest", folder, f"{name}=={version}"], check=True
            )
            [wheel] = Path(folder).glob("*.whl")
            if hashlib.sha256(wheel.read_bytes()).hexdigest() != sha256:
                raise RuntimeError(f"{wheel.name} does not have the pinned hash")
            with zipfile.ZipFile(wheel) as archive:
                wanted = [n for n in archive.namelist() if n.endswith(".py") or (n.endswith(".json") and "AMD" in n)]
                archive.extractall(Path(folder, "text"), wanted)
            with contextlib.suppress(OSError):  # Another test process was quicker.
                Path(folder, "text").replace(root)
    return root


_parse = functools.cache(lambda path: ast.parse(path.read_text()))


@functools.cache
def _bound(statement) -> frozenset:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return frozenset([statement.name])
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return frozenset(a.asname or a.name.split(".")[0] for a in statement.names)
    if isinstance(statement, ast.If | ast.Try):
        handlers = [s for h in getattr(statement, "handlers", ()) for s in h.body]
        return frozenset().union(*map(_bound, statement.body + statement.orelse + handlers))
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        targets = getattr(statement, "targets", None) or [statement.target]
        return frozenset(
            n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        )
    return frozenset()


class _Scope(dict):
    """A module's globals, each defined on first use."""

    def __init__(self, world, name, path):
        self.world, self.name, self.path, self.busy = world, name, path, set()
        self.body = _parse(path).body if path.is_file() else []
        alias = f"_corpus_{name.replace('.', '_')}"
        sys.modules.setdefault(alias, types.ModuleType(alias))
        super().__init__(__name__=alias, __file__=str(path), __builtins__=vars(builtins) | {"__import__": self._import})
        self.update(world.given.get(name, {}))

    def _import(self, name, _globals=None, _locals=None, fromlist=(), level=0):
        if level:
            parts = self.name.split(".") + ["__init__"] * (self.path.name == "__init__.py")
            name = ".".join(parts[:-level] + [name] * bool(name))
        if name.split(".")[0] not in {*WHEELS, "aiter", "triton_kernels"}:
            return __import__("re" if name == "regex" else name, fromlist=fromlist)
        return self.world[name if fromlist else name.split(".")[0]]

    def __missing__(self, name):
        if name not in self.busy:
            self.busy.add(name)
            try:
                self._define(self.body, name)
            finally:
                self.busy.remove(name)
        if name not in self:
            raise KeyError(name)
        return self[name]

    def _define(self, statements, name):
        for node in (s for s in statements if name in _bound(s)):
            if isinstance(node, ast.If):
                self._define(node.body if eval(ast.unparse(node.test), self) else node.orelse, name)
            elif isinstance(node, ast.Try):
                try:
                    self._define(node.body + node.orelse, name)
                except ImportError:
                    self._define(node.handlers[0].body, name)
            else:
                self._execute(node, name)

    def _execute(self, node, name):
        if isinstance(node, ast.Import | ast.ImportFrom):
            aliases = [a for a in node.names if (a.asname or a.name.split(".")[0]) == name]
            node = type(node)(**vars(node) | {"names": aliases})
        decorators = [ast.unparse(d) for d in getattr(node, "decorator_list", ())]
        eager = isinstance(node, ast.ClassDef) or any("jit" in d or "constexpr_function" in d for d in decorators)
        used = sorted({n.id for n in ast.walk(node) if isinstance(n, ast.Name)}) if eager else ()
        for other in used:  # Triton and class bodies read the globals as a plain dict.
            with contextlib.suppress(KeyError, ImportError):
                self[other]
        flags = 0 if eager else __future__.annotations.compiler_flag
        exec(compile(ast.Module([node], []), str(self.path), "exec", flags, dont_inherit=True), self)


class _Module(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        scope = self.scope
        with contextlib.suppress(KeyError):
            return scope[name]
        if scope.world.path(f"{scope.name}.{name}"):
            return scope.world[f"{scope.name}.{name}"]
        if any("__getattr__" in _bound(s) for s in scope.body):
            return scope["__getattr__"](name)
        raise AttributeError(f"{scope.name}.{name}")


class World(dict):
    """The packages as they would be on one GPU: module name -> module."""

    def __init__(self, arch):
        self.arch = arch
        self.fp8 = fp8 = torch.float8_e4m3fnuz if arch == "gfx942" else torch.float8_e4m3fn
        self.units = 304 if arch == "gfx942" else 256
        self.capability = capability = {"gfx942": (9, 4), "gfx950": (9, 5), "gfx1250": (12, 5)}[arch]
        self.device_name = {"gfx942": "AMD_Instinct_MI300X", "gfx950": "AMD_Instinct_MI355X"}.get(arch, "AMD_gfx1250")
        yes, no, quiet = (lambda *_, **__: True), (lambda *_, **__: False), mock.Mock()
        platform = Bag(
            is_rocm=yes,
            is_cuda_alike=yes,
            is_cuda=no,
            is_xpu=no,
            is_cpu=no,
            has_device_capability=yes,
            is_device_capability=no,
            is_device_capability_family=no,
            is_arch_support_pdl=no,
            supports_fp8=yes,
            get_device_capability=lambda *_: capability,
            fp8_dtype=lambda: fp8,
            is_fp8_fnuz=lambda: arch == "gfx942",
            get_device_name=lambda *_: self.device_name,
            supports_mx=lambda: arch != "gfx942",
            num_compute_units=lambda *_: self.units,
        )
        self.given = {
            "vllm.platforms": dict(current_platform=platform),
            "vllm.platforms.rocm": dict(_GCN_ARCH=arch, use_rocm_custom_paged_attention=no),
            "vllm.triton_utils": dict(triton=triton, tl=tl, HAS_TRITON=True, tldevice=libdevice),
            "vllm.logger": dict(init_logger=lambda _: quiet),
            "vllm.utils.torch_utils": dict(
                async_tensor_h2d=lambda data, dtype, device: torch.tensor(data, dtype=dtype)
            ),
            "sglang.srt.utils": dict(
                is_hip=yes,
                is_cuda=no,
                is_cpu=no,
                is_xpu=no,
                is_npu=no,
                is_musa=no,
                is_sm90_supported=no,
                cached_triton_kernel=lambda *_: lambda kernel: kernel,
                get_device_name=lambda *_: self.device_name,
                is_gfx95_supported=lambda: arch == "gfx950",
                is_gfx942_supported=lambda: arch == "gfx942",
                is_gfx1250_supported=lambda: arch == "gfx1250",
                get_device_core_count=lambda *_: self.units,
            ),
            "aiter": dict(dtypes=Bag(fp8=fp8)),
            "aiter.ops.triton.utils.device_info": dict(get_num_sms=lambda: self.units),
        }

    @staticmethod
    def path(name):
        base = source_root(name.split(".")[0]).joinpath(*name.split("."))
        return base / "__init__.py" if base.is_dir() else next(base.parent.glob(base.name + ".py"), None)

    def __missing__(self, name):
        if not self.path(name):
            raise ImportError(name)
        self[name] = module = _Module(name)
        module.scope = _Scope(self, name, self.path(name))
        return module
