"""Progress, with the time left: a live bar on a terminal, and plain lines elsewhere."""

import time

from rich.progress import BarColumn, Progress, TextColumn

from evaluation.wording import duration
from orchestrator.schedule import Schedule
from orchestrator.terminal import err

_OVERHEAD = 100  # What any step costs, in the units of `Step.cost`.
_LINE_SECONDS = 15


class ProgressView:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._earlier = schedule, set(schedule.records)
        self._began = self._shown = time.monotonic()
        columns = BarColumn(24), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=err, transient=True, disable=not err.is_terminal)
        self._task = self._bar.add_task("Starting workers", total=None)

    def __enter__(self) -> "ProgressView":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if err.is_terminal:
            self._bar.stop()

    def update(self, working: int, waiting: str | None) -> None:
        now = time.monotonic()
        if now - self._shown < (1 if err.is_terminal else _LINE_SECONDS):
            return
        self._shown, schedule = now, self._schedule
        steps = schedule.graph.steps | schedule.graph.guesses
        costs = {key: step.cost + _OVERHEAD for key, step in steps.items()}
        left = [key for key in steps if schedule.status(key) in ("pending", "running")]
        work_left = sum(costs[key] for key in left)
        fresh = [schedule.records[key] for key in (schedule.records.keys() & costs) - self._earlier]
        line = f"{len(steps) - len(left):,} of {len(steps):,} steps done, {working} running"
        line += f", {duration(now - self._began)} so far"
        if waiting:
            line += f". {waiting}"
        elif fresh and working:
            pace = sum(r.seconds or 0 for r in fresh) / sum(costs[r.key] for r in fresh)
            under_way = sum(costs.get(key, 0) for key in schedule.running) / 2
            line += f", about {duration(pace * (work_left - under_way) / working)} left"
        total = sum(costs.values())
        self._bar.update(self._task, description=line, total=total, completed=total - work_left)
        if not err.is_terminal:
            err.print(line)
