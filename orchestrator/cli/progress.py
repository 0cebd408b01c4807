"""Showing a sweep's progress: a live bar on a terminal, and plain lines elsewhere."""

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from evaluation.wording import duration
from orchestrator.execution.resources import Share
from orchestrator.observer import Observer
from orchestrator.planning.progress import Progress

_LINE_SECONDS = 15


def progress_display() -> Observer:
    """The display that suits standard error. Names from users' files are never read as markup."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
    return _TerminalBar(console) if console.is_terminal else _Lines(console)


def _line(progress: Progress) -> str:
    line = f"{progress.done:,} of {progress.steps:,} steps done, {progress.running} running"
    line += f", {duration(progress.seconds)} so far"
    if progress.waiting:
        return f"{line}. {progress.waiting}"
    if progress.seconds_left is None:
        return line
    return f"{line}, about {duration(progress.seconds_left)} left"


class _Messages(Observer):
    def __init__(self, console: Console) -> None:
        self._console = console

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {message}", style="yellow")

    def started(self, share: Share, slots: int) -> None:
        self._console.print(f"Each trial gets {share}; up to {slots} run at once.")


class _Lines(_Messages):
    def started(self, share: Share, slots: int) -> None:
        super().started(share, slots)
        self._due: float = _LINE_SECONDS

    def progressed(self, progress: Progress) -> None:
        if progress.seconds >= self._due:
            self._console.print(_line(progress))
            self._due = progress.seconds + _LINE_SECONDS


class _TerminalBar(_Messages):
    def started(self, share: Share, slots: int) -> None:
        super().started(share, slots)
        columns = BarColumn(24), TextColumn("{task.description}", markup=False)
        self._bar = Bar(*columns, console=self._console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("Starting workers", total=None)
        self._bar.start()

    def progressed(self, progress: Progress) -> None:
        self._bar.update(self._task, description=_line(progress), total=1, completed=progress.share)

    def stopped(self) -> None:
        self._bar.stop()
