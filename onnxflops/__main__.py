"""The `onnxflops` command."""

from onnxflops._cli.app import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
