"""Claude tool-using agents as a saved, resumable, replayable state machine."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:
    # Loaded on first use, so that the pytest plugin and `--help` cost nothing.
    def __getattr__(name):
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        public = import_module("._public", __name__) if name not in _SUBMODULES else None
        if not hasattr(public, name):
            raise AttributeError(f"module 'stateloop' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__():
        return __getattr__("__all__")

    _SUBMODULES = ("cli", "diagrams", "display", "engine", "fleet", "states", "testing", "tools", "web")
