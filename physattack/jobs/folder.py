"""Folders for jobs other than a run: ours alone, and resumed only by the same job."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from physattack.errors import InputError
from physattack.files import write_json
from physattack.runs.folder import FORMAT_VERSION, locked, read_record

MARKER = "job.json"


@contextmanager
def job_folder(path: Path, kind: str, settings: Mapping[str, Any]) -> Iterator[None]:
    record = json.loads(json.dumps({"format_version": FORMAT_VERSION, "job": kind, **settings}))
    if (path / MARKER).is_file():
        saved = read_record(path / MARKER)
        # A setting that the job's release did not record is taken to be the same.
        if changed := [key for key in record if saved.get(key, record[key]) != record[key]]:
            raise InputError(f"{path} holds a job with another {changed[0]}. Choose another --out.")
    with locked(path, MARKER, f"{kind} job"):
        write_json(path / MARKER, record)
        yield
