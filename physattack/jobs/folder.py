"""Folders for jobs other than a run: ours alone, and resumed only by the same job."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from physattack.errors import InputError
from physattack.files import write_json
from physattack.runs.folder import FORMAT_VERSION, locked, read_record, require_ours

MARKER = "job.json"


def _record(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps({"format_version": FORMAT_VERSION, "job": kind, **settings})))


def require_job_folder(path: Path, kind: str, settings: Mapping[str, Any]) -> None:
    require_ours(path, MARKER, f"{kind} job")
    record = _record(kind, settings)
    if (path / MARKER).is_file():
        saved = read_record(path / MARKER)
        # A setting that the job's release did not record is taken to be the same.
        if changed := [key for key in record if saved.get(key, record[key]) != record[key]]:
            raise InputError(f"{path} holds a job with another {changed[0]}. Choose another --out.")


@contextmanager
def job_folder(path: Path, kind: str, settings: Mapping[str, Any]) -> Iterator[None]:
    require_job_folder(path, kind, settings)
    with locked(path, MARKER, f"{kind} job"):
        write_json(path / MARKER, _record(kind, settings))
        yield
