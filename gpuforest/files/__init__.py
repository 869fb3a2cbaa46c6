"""Streams CSV, TSV and Parquet files as tables. Arrow parses them, and `tables` says what their columns are."""

from .data import LabelledData, evaluation_data, prediction_data, training_data
from .options import FileError, ReadOptions
from .table import FileTable

__all__ = [
    "FileError",
    "FileTable",
    "LabelledData",
    "ReadOptions",
    "evaluation_data",
    "prediction_data",
    "training_data",
]
