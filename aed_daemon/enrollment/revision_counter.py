"""The `revision` of `teach.status`, which ties a confirmation to the state that was shown."""

import time
from typing import Literal

from aed_daemon.errors import RequestError

type Subject = Literal["the stored examples", "the lesson"]


class RevisionCounter:
    def __init__(self) -> None:
        # Microseconds, so that an earlier process's revisions are invalid. JavaScript's numbers
        # hold them exactly.
        self.revision = time.time_ns() // 1000
        self._first_revision = self.revision
        self._change_revisions: dict[Subject, int] = {}

    def increment_revision(self, changed_subject: Subject | None = None) -> None:
        self.revision += 1
        if changed_subject:
            self._change_revisions[changed_subject] = self.revision

    def check_unchanged(self, subject: Subject, confirmed_revision: int | None) -> None:
        """Raises RequestError if `subject` has changed since `confirmed_revision`, if given."""
        change_revision = self._change_revisions.get(subject, self._first_revision)
        if confirmed_revision is not None and not (
            change_revision <= confirmed_revision <= self.revision
        ):
            raise RequestError(
                f"nothing was done, because {subject} changed after the `revision` that was"
                " confirmed; review the current state and confirm again"
            )
