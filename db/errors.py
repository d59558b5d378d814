"""Every error that profdb raises on purpose. Each message is written for the user."""


class ProfdbError(Exception):
    """Base of all profdb errors."""

    exit_status = 1


class DatabaseError(ProfdbError):
    """The database cannot be reached, read or written."""


class SchemaVersionError(DatabaseError):
    """The database is older or newer than this profdb can use."""


class NoDatabaseError(DatabaseError):
    """Nothing has been ingested yet."""


class InputError(ProfdbError):
    """A profiler file cannot be read."""


class UsageError(ProfdbError):
    """An argument is not allowed."""

    exit_status = 2


class NotFoundError(UsageError):
    """The run has no such rank, step, operator or kind of data."""


class RunNotFoundError(NotFoundError):
    """No run has this name."""


class QueryError(UsageError):
    """The database refused a user's SQL."""


class ConditionError(UsageError):
    """A search condition is not an object. Base of the other condition errors; `code` is MindInsight's."""

    code = "50546082"


class DeviceIdError(ConditionError):
    """`device_id` is not a string."""

    code = "50546182"


class TableError(ConditionError):
    """`op_type` names no searchable table."""

    code = "50546183"


class GroupConditionError(ConditionError):
    """The page size or page number is not allowed."""

    code = "50546184"


class SortConditionError(ConditionError):
    """The sort column or direction is not allowed."""

    code = "50546185"


class FilterConditionError(ConditionError):
    """A filter is not allowed."""

    code = "50546186"


def interruption_behind(error: BaseException | None) -> BaseException | None:
    """The Ctrl-C or the signal that this error is, or that it followed from while things were being cleaned up."""
    while error is not None and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return error
