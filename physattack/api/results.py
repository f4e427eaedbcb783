"""A finished run, as programs and notebooks get it."""

from physattack.runs.results import SavedRun


class Run(SavedRun):
    """A run's findings, tables and stickers, read back from its folder. No model is needed."""

    def _repr_html_(self) -> str:
        from physattack.report.page import notebook_summary  # slow to import

        return notebook_summary(self)
