"""Ways to look inside a fitted forest."""


class InsightMixin:
    pass
