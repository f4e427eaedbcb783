"""For a dask worker to preload, since the fixture of this name does not reach its process."""

from physattack.report import figures


def dask_setup(worker):
    figures.as_svg = lambda figure: b"<svg/>"
