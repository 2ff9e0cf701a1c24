"""Reports on disk by key. The cache only ever saves time: whatever goes wrong with it counts as a miss."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import re
import time
import zlib
from pathlib import Path

from onnxflops._api.atomic import PARTIAL_SUFFIX, write_atomically
from onnxflops._report.results import Report
from onnxflops_ir.errors import ModelError

MOST_BYTES = 256 * 2**20
_ENTRY = re.compile(r"[0-9a-f]{64}\.json\.gz")
_ABANDONED_AFTER = 3600  # seconds; a partial file this old belongs to a process that was killed


class Cache:
    def __init__(self, folder: Path | None = None, most_bytes: int = MOST_BYTES) -> None:
        self.folder = folder or _default_folder()
        self._most_bytes = most_bytes

    def get(self, key: str) -> Report | None:
        path = self._path(key)
        try:
            entry = json.loads(gzip.decompress(path.read_bytes()))  # gzip's checksum catches a corrupt entry
            report = Report.from_dict(entry["report"]) if entry["key"] == key else None
        except (AttributeError, EOFError, KeyError, ModelError, OSError, TypeError, ValueError, zlib.error):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used go first
        return report

    def put(self, key: str, report: Report) -> None:
        content = gzip.compress(json.dumps({"key": key, "report": report.to_dict()}).encode(), compresslevel=3)
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(len(content))
            if len(content) <= self._most_bytes:
                write_atomically(self._path(key), content)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json.gz"

    def _make_room(self, needed: int) -> None:
        """Removes only files of our own, since the user chooses the folder."""
        entries = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):  # another run removed it
                if _ENTRY.fullmatch(entry.name):
                    entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
                elif entry.name.endswith(PARTIAL_SUFFIX) and entry.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    Path(entry.path).unlink()
        for _, size, path in sorted(entries, reverse=True):
            needed += size
            if needed > self._most_bytes:
                Path(path).unlink(missing_ok=True)


def _default_folder() -> Path:
    if chosen := os.environ.get("ONNXFLOPS_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("onnxflops", appauthor=False)
