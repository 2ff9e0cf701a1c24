"""A framework's private modules are named in one file of ours, which says which releases need what."""

import re
from pathlib import Path

PRIVATE = re.compile(
    r"(?<![\w\".])(torch(?!\.ops)(\.\w+)*\._[a-zA-Z]|jax\._src|tensorflow\.python|huggingface_hub import _)"
)


def test_they_stand_only_in_the_internals_modules():
    sources = (Path(__file__).parents[2] / "converters").rglob("*.py")
    assert {path.name for path in sources if PRIVATE.search(path.read_text("utf-8"))} == {"internals.py"}
