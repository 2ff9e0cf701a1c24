"""The `onnxflops` command."""

import gc


def main() -> None:
    # A count makes many objects and frees few, so the collector's default pace would only search them over and over.
    gc.set_threshold(200_000, 20, 100)
    from onnxflops._cli.app import run

    try:
        run()
    finally:
        gc.freeze()  # spares the exit a last search


if __name__ == "__main__":
    main()
