"""Every error that mtbench raises on purpose. The message is written for the user.

Error
├── UsageError     the command, an input or a credential is wrong; repeating it cannot help
├── Unavailable    nothing more can be done now (an outage, no credit, a cap, a full disk)
├── Transient      this attempt failed, and another may succeed
└── Refused        this one request can never succeed (a context overflow, a filter)
"""

from mtbench_backends.calls import NOTHING, Usage


class Error(Exception):
    def __init__(self, message: str, *, paid: Usage = NOTHING) -> None:
        super().__init__(message)
        self.paid = paid  # What the failed attempts were billed.


class UsageError(Error):
    pass


class Unavailable(Error):
    pass


class Transient(Error):
    pass


class Refused(Error):
    pass
