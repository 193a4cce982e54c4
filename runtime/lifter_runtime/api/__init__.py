"""The derivatives that users call."""

import lifter_runtime.rules  # noqa: F401
