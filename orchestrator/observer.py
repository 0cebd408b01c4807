"""The interface through which the driver reports messages and progress."""

from adaptation.progress import FileCount
from orchestrator.planning.progress import Progress


class Observer:
    """Receives the driver's reports. This base class ignores them all."""

    def warn(self, message: str) -> None:
        """Report a problem that does not stop the sweep."""

    def note(self, message: str) -> None:
        """Report something that is probably as intended, such as files left out of a source."""

    def files_counted(self, count: FileCount) -> None:
        """Report progress in listing, checking, comparing or storing files."""

    def started(self, resources: str) -> None:
        """Report that trials are about to run, and with what. A finished sweep starts none."""

    def progressed(self, progress: Progress) -> None:
        """Report the sweep's progress, about once a second while trials run."""

    def stopped(self) -> None:
        """Report that the trials have ended, in whatever way."""
