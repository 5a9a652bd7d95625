"""For test tools: functions that hear of each agent that is built, and of each event that one saves or replays."""

from collections.abc import Callable

from ..states.fold import Moment
from .config import Config

OBSERVERS: list[Callable[[Config, Moment | None], None]] = []


def tell_observers(config: Config, moment: Moment | None = None) -> None:
    for observer in OBSERVERS:
        observer(config, moment)
