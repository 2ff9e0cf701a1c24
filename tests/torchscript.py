"""The makers of TorchScript, which `torch.jit` no longer exports in PyTorch 2.16. Their files are still about."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

__all__ = ["freeze", "script", "trace"]
