"""Turns whatever users pass as X into chunks of numeric rows.

In a chunk, missing is NaN, a category is its index in the column's levels (an unseen one is `len(levels)`), and
datetimes (in UTC) and durations are seconds. Infinities pass through.
"""

from .inputs import prediction_table, training_table
from .schema import MAX_LEVELS, Column, Schema
from .table import ArrayTable, Table

__all__ = ["MAX_LEVELS", "ArrayTable", "Column", "Schema", "Table", "prediction_table", "training_table"]
