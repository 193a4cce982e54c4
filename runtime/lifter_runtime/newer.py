"""The classes that Python 3.15 adds, which users' code may hold. On 3.14 they have no objects."""

import builtins
import types
from typing import Any

frozendict: Any = getattr(builtins, "frozendict", type("frozendict", (), {}))
sentinel: Any = getattr(builtins, "sentinel", type("sentinel", (), {}))
LazyImportType: Any = getattr(types, "LazyImportType", type("LazyImportType", (), {}))
