"""Showing a sweep's progress: a live bar on a terminal or in a notebook, and lines elsewhere."""

import time
from html import escape
from math import inf
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Column

from adaptation.progress import FileCount
from evaluation.formatting import format_duration, visible
from orchestrator.observer import Observer
from orchestrator.planning.progress import Progress

_LINE_SECONDS, _COUNT_SECONDS = 15, 0.2


def progress_display() -> Observer:
    """Return the display that suits a terminal, a notebook or a log. It reads no text as markup."""
    in_notebook = Console().is_jupyter
    console = Console(
        markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True, force_jupyter=False
    )
    if in_notebook:
        return _NotebookBar(console)
    return _TerminalBar(console) if console.is_terminal else _LogLines(console)


def _line(progress: Progress) -> str:
    line = f"{progress.done:,} of {progress.steps:,} steps done, {progress.running} running"
    line += f", {format_duration(progress.seconds)} so far"
    if progress.waiting:
        return f"{line}. {progress.waiting}"
    if progress.seconds_left is not None:
        line += f", about {format_duration(progress.seconds_left)} left"
    if progress.budget_left < (progress.seconds_left or inf):
        line += f" ({format_duration(progress.budget_left)} of budget)"
    if progress.leader:
        line += f". Leading: {progress.leader}"
    return f"{line}. Now {'; '.join(progress.activities)}" if progress.activities else line


class _Display(Observer):
    """Prints messages, and shows one line of progress in the way that a subclass defines."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._printed: set[str] = set()
        self._count_due = time.monotonic() + _COUNT_SECONDS

    def _show(self, line: str, fraction: float) -> None:
        raise NotImplementedError

    def note(self, message: str) -> None:
        self._print_once(f"Note: {message}")

    def warn(self, message: str) -> None:
        self._print_once(f"Warning: {message}", style="yellow")

    def _print_once(self, line: str, style: str | None = None) -> None:
        """Print a new line. A sweep repeats the notes and warnings of its first probe."""
        if line not in self._printed:
            self._printed.add(line)
            self._console.print(visible(line), style=style)

    def files_counted(self, count: FileCount) -> None:
        if count.finished:
            self.stopped()
        elif time.monotonic() >= self._count_due:
            total = f" of {count.total:,}" if count.total else ""
            fraction = count.done / (count.total or inf)
            self._show(f"{count.activity} images: {count.done:,}{total}", fraction)
            self._count_due = time.monotonic() + _COUNT_SECONDS

    def started(self, resources: str) -> None:
        self._console.print(resources)

    def progressed(self, progress: Progress) -> None:
        self._show(visible(_line(progress)), progress.fraction)


class _LogLines(_Display):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._line_due = time.monotonic() + _LINE_SECONDS

    def _show(self, line: str, fraction: float) -> None:
        if time.monotonic() >= self._line_due:
            self._console.print(line)
            self._line_due = time.monotonic() + _LINE_SECONDS


class _TerminalBar(_Display):
    def __init__(self, console: Console) -> None:
        super().__init__(console)
        wrapped = Column(no_wrap=False)
        columns = (
            BarColumn(24),
            TextColumn("{task.description}", markup=False, table_column=wrapped),
        )
        self._bar = Bar(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("", total=1)

    def _show(self, line: str, fraction: float) -> None:
        self._bar.update(self._task, description=line, completed=fraction)
        self._bar.start()

    def stopped(self) -> None:
        self._bar.stop()


class _NotebookBar(_Display):
    """Shows plain HTML that is updated in place, since rich's own bar would need ipywidgets."""

    _handle: Any = None

    def _show(self, line: str, fraction: float) -> None:
        from IPython.display import display

        html = f'<progress value="{fraction:.3f}"></progress> {escape(line)}'
        content = {"text/plain": line, "text/html": html}
        if self._handle:
            self._handle.update(content, raw=True)
        else:
            self._handle = display(content, raw=True, display_id=True)
