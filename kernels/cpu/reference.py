"""A large named tuple behind one pointer. Numba passes tuples field by field, which is slow to compile.

Once the steps are inlined, LLVM sees through the pointer.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

_MOST_COPIED = 12  # fields; a member with more stays behind a pointer too


class Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target, self.members = target, dict(zip(target.fields, target, strict=True))
        super().__init__(f"{target.instance_class.__name__}@{hash(target):x}")


register_model(Reference)(models.OpaqueModel)


def _member(reference: Reference, name: str) -> Any:
    kind = reference.members[name]
    return Reference(kind) if isinstance(kind, types.BaseNamedTuple) and len(kind) > _MOST_COPIED else kind


@infer_getattr
class _Members(templates.AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return _member(reference, name)


@lower_getattr_generic(Reference)
def _read_member(context: Any, builder: Any, reference: Reference, pointer: Any, name: str) -> Any:
    whole = builder.bitcast(pointer, context.get_value_type(reference.target).as_pointer())
    address = cgutils.gep_inbounds(builder, whole, 0, reference.target.fields.index(name))
    if isinstance(_member(reference, name), Reference):
        return builder.bitcast(address, cgutils.voidptr_t)
    return builder.load(address)


@intrinsic
def refer(typing: Any, fields: Any) -> Any:
    """It reads like the tuple, while the caller runs."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)

    return Reference(fields)(fields), emit
