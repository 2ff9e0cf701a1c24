"""The `onnxflops` command."""

import gc

from onnxflops_ir.collector import collect_seldom


def main() -> None:
    collect_seldom()
    from onnxflops._cli.app import run

    try:
        run()
    finally:
        gc.freeze()  # spares the exit a last search


if __name__ == "__main__":
    main()
