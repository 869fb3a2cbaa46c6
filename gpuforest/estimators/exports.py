"""Ways out of a fitted forest."""


class ExportMixin:
    pass
