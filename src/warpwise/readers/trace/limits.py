"""How much a trace may ask of the reader, and the errors for one that asks more."""

from warpwise.errors import FormatError

FORMAT_VERSION = 1  # of the "warpwise" key in our own traces
MAX_UNPACKED_BYTES = 64 << 30
MAX_EVENT_BYTES = 32 << 20  # also of the text before the events, and of the text after them
MAX_NESTING = 200


def too_large() -> FormatError:
    return FormatError(
        f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB; record fewer steps"
    )


def event_too_large() -> FormatError:
    return FormatError(
        f"one event, or the text around the events, passes the limit of {MAX_EVENT_BYTES >> 20} MiB; "
        "no profiler writes that, so check that this is the right file"
    )


def too_deep() -> FormatError:
    return FormatError(
        f"its JSON nests deeper than the limit of {MAX_NESTING} levels; "
        "no profiler writes that, so check that this is the right file"
    )
