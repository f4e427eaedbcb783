"""Charts that are not drawn. A dask worker preloads this, since no fixture reaches its process."""

from physattack.report import figures


def blank_svg(figure):
    return b"<svg/>"


def dask_setup(worker):
    figures.as_svg = blank_svg
