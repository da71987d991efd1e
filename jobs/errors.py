"""The errors that users see: one message with the cause and the fix, and an exit status."""


class ManyvoteError(Exception):
    """The work failed. Running it again may succeed."""

    exit_status = 1


class InputError(ManyvoteError):
    """The job, its data or its output folder is wrong. Running it again would not help."""

    exit_status = 2
