"""Every error that mtbench raises on purpose. The message is written for the user.

Error
├── UsageError     the command, an input or a credential is wrong; repeating it cannot help
├── Unavailable    this model can do no more for now (an outage, no credit, a spending cap)
│   └── Doubt      its weights changed while it was answering
├── Transient      this attempt failed, and another may succeed
├── Refused        this one request can never succeed (a context overflow, a filter)
└── CannotWrite    the run folder takes no more, so no more may be paid for
"""

from mtbench_backends.calls import NOTHING, Usage


class Error(Exception):
    status = 3  # The command's exit status, if this ends it.

    def __init__(self, message: str, *, paid: Usage = NOTHING) -> None:
        super().__init__(message)
        self.paid = paid  # What the failed attempts were billed.


class UsageError(Error):
    status = 2


class Unavailable(Error):
    pass


class Doubt(Unavailable):
    pass


class Transient(Error):
    pass


class Refused(Error):
    pass


class CannotWrite(Error):
    pass


# What a call to a model may raise without ending the run.
CALL_ERRORS = (UsageError, Unavailable, Transient, Refused)
