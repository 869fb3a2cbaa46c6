"""Decorators that hand functions to Numba's CUDA compiler."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any, ClassVar

from numba import cuda
from numba.cuda import codegen, compiler, types, utils
from numba.cuda.core import typed_passes, untyped_passes
from numba.cuda.core.callconv import CUDACallConv
from numba.cuda.core.compiler_machinery import PassManager
from numba.cuda.descriptor import cuda_target
from numba.cuda.extending import lower_builtin
from numba.cuda.typing import templates

from ..cache import keep_on_disk
from ..compiler import RULES, Compiled, expire_with_sources, without_collections

_OLDEST_GPU = (7, 5)  # a step's code serves every GPU from this compute capability on
_STEP_PASSES = (
    compiler.CUDATranslateBytecode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.IRLegalization,
    compiler.CreateLibrary,
    compiler.CUDANativeLowering,
    compiler.CUDABackend,
)


def _distinct_modules(library: Any) -> list[Any]:
    """Numba lists a function's code once for each chain of calls that reaches it, and compiles all the copies."""
    libraries = [library]
    for known in libraries:
        libraries += [linked for linked in known._linking_libraries if linked not in libraries]
    return [known._module for known in libraries if isinstance(known, codegen.CUDACodeLibrary)]


codegen.CUDACodeLibrary.modules = property(_distinct_modules)


class _StepFlags(compiler.CUDAFlags):
    """Each operator that is typed looks these up in a cache. Comparing all their defaults would take a tenth longer."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StepFlags) and self._values == other._values

    def __hash__(self) -> int:
        return len(self._values)


class _WholeArguments:
    """Numba's own packer takes a `Work` apart into a hundred numbers at each call, and most of its time goes there."""

    def __init__(self, context: Any, kinds: tuple[Any, ...]) -> None:
        self.argument_types = tuple(map(context.get_value_type, kinds))

    def as_arguments(self, builder: Any, values: Any) -> tuple[Any, ...]:
        return tuple(values)

    from_arguments = as_arguments

    def assign_names(self, values: Any, names: Any) -> None:
        """Nobody reads them."""


class _StepCalls(CUDACallConv):
    def _get_arg_packer(self, kinds: tuple[Any, ...]) -> _WholeArguments:
        return _WholeArguments(self.context, kinds)


class _StepCompiler(compiler.CompilerBase):
    """Only the passes that plain loops and arithmetic need."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("step")
        for step in _STEP_PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


@functools.cache
def _announce() -> None:
    """Unless the program has set up logging, this goes to standard error."""
    logging.getLogger("gpuforest").warning("gpuforest is compiling its GPU kernels. They are kept for later runs.")


@functools.cache
def _compile_step(function: Compiled, kinds: tuple[Any, ...]) -> Any:
    _announce()
    flags = _StepFlags()
    flags.error_model, flags.forceinline, flags.compute_capability = "numpy", True, _OLDEST_GPU
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    typing, target = cuda_target.typing_context, cuda_target.target_context
    with utils.numba_target_override():
        step = compiler.compile_extra(
            typing, target, function, kinds, None, flags, {}, None, _StepCompiler, _StepCalls(target), {}
        )
    step.library.finalize()
    return step


def implement(name: Compiled, function: Compiled) -> Compiled:
    """Make calls of `name` in CUDA kernels run `function`, inlined."""

    class Template(templates.AbstractTemplate):
        key = name
        metadata: ClassVar = {"target": "cuda"}

        def generic(self, args: Any, keywords: Any) -> Any:
            return _compile_step(function, tuple(map(types.unliteral, args))).signature

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        step = _compile_step(function, signature.args)
        context.active_code_library.add_linking_library(step.library)
        return step.fndesc.call_conv.call_internal_no_propagate(builder, step.fndesc, signature, args)[1]

    templates.infer_global(name, types.Function(Template))
    lower_builtin(name, types.VarArg(types.Any))(lower)
    return name


def cuda_step(function: Compiled) -> Compiled:
    """A part of a CUDA kernel."""
    return implement(function, function)


@contextlib.contextmanager
def _without_ptx() -> Iterator[None]:
    """Numba compiles a kernel a second time, to PTX, only to search it for names that the IR shows as well."""
    library = codegen.CUDACodeLibrary
    with without_collections():
        get_ptx, library.get_asm_str = library.get_asm_str, lambda self, cc=None: self.get_llvm_str()
        try:
            yield
        finally:
            library.get_asm_str = get_ptx


def cuda_kernel(function: Compiled) -> Compiled:
    while RULES:
        cuda_step(RULES.pop())
    kernel = keep_on_disk(cuda.jit(expire_with_sources(function)))
    kernel.compile = _without_ptx()(kernel.compile)
    return kernel
