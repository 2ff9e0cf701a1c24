"""The `onnxflops` command."""

import os
import sys
from contextlib import suppress

from onnxflops_ir.collector import collect_seldom


def main() -> None:
    collect_seldom()
    from onnxflops._cli.app import run

    status = run()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):  # the reader has closed its pipe
            stream.flush()
    # Python's own exit would free every object first, and wait for work that a timeout gave up on.
    os._exit(status)


if __name__ == "__main__":
    main()
