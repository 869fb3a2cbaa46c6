"""Decorators that hand functions to Numba."""

import contextlib
import functools
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numba
from llvmlite import binding
from llvmlite.ir import MDValue
from numba.core import codegen, compiler, typed_passes, types, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from .cache import keep_on_disk

Compiled = Callable[..., Any]

_SOURCES = sorted(Path(__file__).resolve().parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]
# Kernels allocate nothing, so they need no reference counts; division by zero is IEEE's.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_STEP_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)

RULES: list[Compiled] = []  # offered to the CUDA compiler when that is imported


def _keep_intrinsics_apart() -> None:
    """Before 0.67, Numba keeps only the latest device's code for an intrinsic, which the other device cannot lower."""
    template, infer = templates._IntrinsicTemplate, templates._IntrinsicTemplate.generic

    def generic(self: Any, args: Any, keywords: Any) -> Any:
        if (signature := infer(self, args, keywords)) is not None:
            self._overload_cache.setdefault((self.context, signature.args), self._overload_cache[signature.args])
        return signature

    template.generic = generic
    template.get_impl_key = lambda self, signature: self._overload_cache[self.context, signature.args]


if numba.version_info.short < (0, 67):
    _keep_intrinsics_apart()


def expire_with_sources(function: Compiled) -> Compiled:
    """Tie a kernel's disk cache to all of this folder: Numba watches only the file that defines it."""
    function.__qualname__ += f"_{_DIGEST}"
    return function


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """The compiler makes so many objects that searching them for garbage would take a tenth of its time."""
    with global_compiler_lock:
        was_on = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_on:
                gc.enable()


def cpu_kernel(function: Compiled) -> Compiled:
    """A loop that Python calls."""
    kernel = keep_on_disk(numba.njit(nogil=True, **_OPTIONS)(expire_with_sources(function)))
    kernel.compile = without_collections()(kernel.compile)
    return kernel


def host_kernel(function: Compiled) -> Compiled:
    """A loop that Python calls and that may allocate: for work on finished trees, whichever device grew them."""
    return keep_on_disk(numba.njit(nogil=True, error_model="numpy")(expire_with_sources(function)))


def _tidying() -> Any:
    """Enough to make a step small."""
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


class _StepCompiler(compiler.CompilerBase):
    """Only the passes that plain loops and arithmetic need."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("step")
        for step in _STEP_PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


class _UnbuiltLibrary(codegen.JITCodeLibrary):
    """Code that is only ever inlined. Numba would optimise and assemble it again at each level of calls."""

    def add_ir_module(self, module: Any) -> None:
        """Most loops here are short, so unrolling them would only fill the instruction cache and slow the compiler."""
        no_unrolling = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        for block in (block for function in module.functions for block in function.blocks):
            hints = MDValue(module, [no_unrolling], str(len(module.metadata)))
            hints.operands = (hints, *hints.operands)
            block.terminator.set_metadata("llvm.loop", hints)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        _tidying().run(module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Left to the kernel that inlines it."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _compile_step(function: Compiled, kinds: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", True
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _UnbuiltLibrary(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, kinds, None, flags, {}, library, _StepCompiler)


def _register_step(name: Compiled, choose: Callable[..., Compiled]) -> Compiled:
    """Make calls of `name` in CPU kernels run the function that `choose` picks for the argument types."""

    class Template(templates.AbstractTemplate):
        key = name
        metadata: ClassVar = {"target": "cpu"}

        def generic(self, args: Any, keywords: Any) -> Any:
            kinds = tuple(map(types.unliteral, args))
            return _compile_step(choose(*kinds), kinds).signature

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        step = _compile_step(choose(*signature.args), signature.args)
        context.add_linking_libs([step.library])
        return context.call_internal(builder, step.fndesc, signature, args)

    templates.infer_global(name, types.Function(Template))
    lower_builtin(name, types.VarArg(types.Any))(lower)
    return name


def cpu_step(function: Compiled) -> Compiled:
    """A part of a CPU kernel, inlined into it. It compiles in a fraction of the time that `register_jitable` takes."""
    return _register_step(function, lambda *kinds: function)


def by_targets(for_labels: Compiled, for_channels: Compiled) -> Compiled:
    """A step that is one of two, by the `targets` of its first argument. Only that one is compiled."""

    def choose(context: Any, *rest: Any) -> Compiled:
        return for_labels if context.members["targets"].dtype == types.int32 else for_channels

    return _register_step(for_labels, choose)


def rule(function: Compiled) -> Compiled:
    """A function that kernels of both devices call."""
    RULES.append(function)
    return cpu_step(function)
