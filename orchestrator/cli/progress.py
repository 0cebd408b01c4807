"""Showing a sweep's progress: a live bar on a terminal or in a notebook, and lines elsewhere."""

import time
from html import escape
from math import inf

from rich.console import Console
from rich.control import Control
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.segment import ControlType

from adaptation.progress import Tally
from evaluation.wording import duration
from orchestrator.execution.resources import MOST_WAITING, Share
from orchestrator.observer import Observer
from orchestrator.planning.progress import Progress

_STARTING = "Starting workers"
_LINE_SECONDS = 15
_TALLY_SECONDS, _LIVE_TALLY_SECONDS = 5, 0.2


def progress_display() -> Observer:
    """The display that suits this process. Names from users' files are never read as markup."""
    in_notebook = Console().is_jupyter
    console = Console(
        markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True, force_jupyter=False
    )
    if in_notebook:
        return _NotebookBar(console)
    return _TerminalBar(console) if console.is_terminal else _Lines(console)


def _resources(share: Share, slots: int) -> str:
    if share.autoscale:
        return (
            f"Each trial gets {share}; {slots} fit now, and up to {MOST_WAITING} more at a time "
            "wait for the cluster to grow."
        )
    return f"Each trial gets {share}; up to {slots} run at once."


def _line(progress: Progress) -> str:
    line = f"{progress.done:,} of {progress.steps:,} steps done, {progress.running} running"
    line += f", {duration(progress.seconds)} so far"
    if progress.waiting:
        return f"{line}. {progress.waiting}"
    if progress.seconds_left is not None:
        line += f", about {duration(progress.seconds_left)} left"
    if progress.budget_left is not None and progress.budget_left < (progress.seconds_left or inf):
        line += f" ({duration(progress.budget_left)} of budget)"
    return f"{line}. Leading: {progress.leader}" if progress.leader else line


def _tally_line(tally: Tally) -> str:
    total = "" if tally.total is None else f" of {tally.total:,}"
    return f"{tally.activity} images: {tally.done:,}{total}"


class _Messages(Observer):
    _tally_seconds: float = _TALLY_SECONDS

    def __init__(self, console: Console) -> None:
        self._console = console
        self._tally_due = time.monotonic() + self._tally_seconds

    def note(self, message: str) -> None:
        self._say(f"Note: {message}")

    def counted(self, tally: Tally) -> None:
        if not tally.finished and time.monotonic() >= self._tally_due:
            self._show_tally(_tally_line(tally))
            self._tally_due = time.monotonic() + self._tally_seconds

    def _show_tally(self, line: str) -> None:
        self._console.print(line)

    def warn(self, message: str) -> None:
        self._say(f"Warning: {message}", "yellow")

    def _say(self, message: str, style: str | None = None) -> None:
        self._console.print(message, style=style)

    def started(self, share: Share, slots: int) -> None:
        self._console.print(_resources(share, slots))


class _Lines(_Messages):
    def started(self, share: Share, slots: int) -> None:
        super().started(share, slots)
        self._due: float = _LINE_SECONDS

    def progressed(self, progress: Progress) -> None:
        if progress.seconds >= self._due:
            self._console.print(_line(progress))
            self._due = progress.seconds + _LINE_SECONDS


class _TerminalBar(_Messages):
    _tally_seconds = _LIVE_TALLY_SECONDS

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        columns = BarColumn(24), TextColumn("{task.description}", markup=False)
        self._bar = Bar(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task(_STARTING, total=None)

    def counted(self, tally: Tally) -> None:
        super().counted(tally)
        if tally.finished:
            self._show_tally("")

    def _say(self, message: str, style: str | None = None) -> None:
        if not self._bar.live.is_started:
            self._show_tally("")
        super()._say(message, style)

    def _show_tally(self, line: str) -> None:
        if self._bar.live.is_started:
            self._bar.update(self._task, description=line or _STARTING)
        else:
            self._console.control(
                Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))
            )
            self._console.print(line, end="")

    def started(self, share: Share, slots: int) -> None:
        super().started(share, slots)
        self._bar.start()

    def progressed(self, progress: Progress) -> None:
        self._bar.update(self._task, description=_line(progress), total=1, completed=progress.share)

    def stopped(self) -> None:
        self._bar.stop()


class _NotebookBar(_Messages):
    """Plain HTML that is updated in place, so that it needs no widgets."""

    def started(self, share: Share, slots: int) -> None:
        from IPython.display import DisplayHandle

        self._handle, self._resources = DisplayHandle(), _resources(share, slots)
        self._handle.display(self._content(_STARTING, 0), raw=True)

    def progressed(self, progress: Progress) -> None:
        self._handle.update(self._content(_line(progress), progress.share), raw=True)

    def _content(self, line: str, share: float) -> dict[str, str]:
        bar = f'<progress value="{share:.3f}" title="{escape(self._resources)}"></progress>'
        return {"text/plain": line, "text/html": f"{bar} {escape(line)}"}
