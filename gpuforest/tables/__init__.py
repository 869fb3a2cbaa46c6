"""Turns whatever users pass as X into chunks of numeric rows.

In a chunk, missing is NaN, a category is its index in the column's levels (an unseen one is `len(levels)`), and
datetimes (in UTC) and durations are seconds.
An ordered category is its index too, and NaN if it is unseen.
"""

from .inputs import prediction_table, training_table
from .levels import MAX_LEVELS
from .schema import Column, Schema
from .table import ArrayTable, Table

__all__ = ["MAX_LEVELS", "ArrayTable", "Column", "Schema", "Table", "prediction_table", "training_table"]
