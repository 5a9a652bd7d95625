"""The `.gitignore` rules that hold in a folder: its own, and those of the folders above it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .decoding import Text, decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern


@dataclass(frozen=True, slots=True)
class IgnoreRules:
    """Each `.gitignore` with the folder that it is in, the nearest first."""

    files: tuple[tuple[Path, "GitIgnoreSpec"], ...] = ()

    @classmethod
    def above(cls, start: Path, root: Path) -> "IgnoreRules":
        """What `start` inherits. Asking for an ignored folder by name lifts the rules that ignore it."""
        rules = cls()
        folder = root
        for name in start.relative_to(root).parts:
            rules = rules.entering(folder)
            folder /= name
            if rules.ignore(folder, is_folder=True):
                rules = cls()
        return rules

    def entering(self, folder: Path) -> "IgnoreRules":
        """These rules and the folder's own."""
        from pathspec import GitIgnoreSpec

        file = folder / ".gitignore"
        try:
            # Git follows no link here either, and one could lead out of the root.
            content = decode(file.read_bytes()) if file.is_file() and not file.is_symlink() else None
        except OSError:
            return self
        if not isinstance(content, Text):
            return self
        return IgnoreRules(((folder, GitIgnoreSpec(list(_patterns(content.text)))), *self.files))

    def ignore(self, path: Path, is_folder: bool = False) -> bool:
        """The nearest file with a rule about the path decides."""
        for folder, spec in self.files:
            name = "/".join(path.parts[len(folder.parts) :]) + ("/" if is_folder else "")
            if (verdict := spec.check_file(name).include) is not None:
                return verdict
        return False


def _patterns(text: str) -> Iterator["GitIgnoreSpecPattern"]:
    from pathspec import GitIgnoreSpec

    for line in text.split("\n"):
        # The same files as `build/**`, which the library takes to cover `build` itself, and so its exceptions.
        rule = f"{line}/*" if line.endswith("/**") else line
        with suppress(ValueError, re.error):  # Git skips a rule that makes no sense.
            yield from GitIgnoreSpec.from_lines([rule]).patterns
