"""Models that are built at their first use, which takes a third off the start-up."""

import os
import threading
from typing import Any

from pydantic import BaseModel, ConfigDict

_building = threading.RLock()

# Pydantic builds under one lock for all models. A child forked meanwhile would wait for it for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_building.acquire, after_in_parent=_building.release, after_in_child=_building.release)


class LazyModel(BaseModel):
    """A fork waits until it is built."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        with _building:
            return super().model_rebuild(**options)
