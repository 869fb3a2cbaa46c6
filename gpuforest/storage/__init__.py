"""Save and load models, and write any file atomically."""

from .atomic import atomic_write, check_writable
from .container import ModelFileError
from .model import load, save

__all__ = ["ModelFileError", "atomic_write", "check_writable", "load", "save"]
