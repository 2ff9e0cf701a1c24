"""How long work tells its caller which stage it is in, for the status line and for a time-out's message."""

from collections.abc import Callable

ReportStage = Callable[[str], None]


def ignore_stage(stage: str) -> None:
    pass
