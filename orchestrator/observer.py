"""What the driver tells whoever is watching."""

from adaptation.progress import Tally
from orchestrator.execution.resources import Share
from orchestrator.planning.progress import Progress


class Observer:
    """This one ignores all that it is told."""

    def warn(self, message: str) -> None:
        """Something that the user should know, and that does not stop the sweep."""

    def note(self, message: str) -> None:
        """What was left out of a source, most likely with good reason."""

    def counted(self, tally: Tally) -> None:
        """Told often while files are listed, checked, compared or stored."""

    def started(self, share: Share, slots: int) -> None:
        """Trials are about to run, `slots` at a time. A finished sweep starts none."""

    def progressed(self, progress: Progress) -> None:
        """Told about once a second while trials run."""

    def stopped(self) -> None:
        """The trials have ended, in whatever way."""
