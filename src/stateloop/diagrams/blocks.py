"""The marked blocks of a Markdown page. A mark's app is only compared with another name, and never imported."""

import re
from dataclasses import dataclass

from ..states.errors import InvalidInput

OPENING = "<!-- stateloop:diagram -->"
CLOSING = "<!-- /stateloop:diagram -->"
_MARK = re.compile(r"(?P<indent>[ \t]*)<!--\s*(?P<closes>/)?stateloop:diagram(?:\s+(?P<app>\S.*?))??\s*-->\s*")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)", re.DOTALL)
_ONE_DIAGRAM = re.compile(r"(`{3,}|~{3,}) ?mermaid\n(?:(?!\1).*\n)*\1")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass
class Block:
    app: str | None
    line: int
    """That of its opening mark, from 1."""
    indent: str
    newline: str
    start: int
    end: int = 0
    """What is between its marks is `page[start:end]`."""

    def content(self, page: str) -> str:
        """Without what editors and formatters change."""
        return tidy(page[self.start : self.end])


def tidy(text: str) -> str:
    """Space around a line, and blank lines, mean nothing to Mermaid or DOT."""
    return "\n".join(filter(None, (line.strip() for line in text.splitlines())))


def find(page: str) -> list[Block]:
    """A mark inside a code fence is an example, and does not count."""
    found: list[Block] = []
    opened: Block | None = None
    fence: str | None = None
    for number, match in enumerate(_LINE.finditer(page), 1):
        line = match[0].removeprefix("\ufeff")
        fence = _fence_after(line, fence)
        mark = None if fence else _MARK.fullmatch(line)
        if mark is None:
            continue
        if not mark["closes"]:
            if opened:
                break
            newline = line[len(line.rstrip("\r\n")) :]
            opened = Block(mark["app"], number, mark["indent"], newline, match.end())
        elif opened:
            opened.end = match.start()
            found.append(opened)
            opened = None
        else:
            raise InvalidInput(f"line {number} closes a block that is not open. Put {OPENING} above it")
    if opened:
        raise InvalidInput(f"the block at line {opened.line} is not closed. End its fence, then put {CLOSING}")
    return found


def _fence_after(line: str, fence: str | None) -> str | None:
    found = _FENCE.match(line)
    if found is None:
        return fence
    if fence is None:
        return found[1]
    return None if found[1].startswith(fence) and not found[2].strip() else fence


def renewed(page: str, blocks: list[Block], mermaid: str) -> str:
    """The page with this diagram in these blocks. Those that have it already are left as they are."""
    fenced = f"```mermaid\n{mermaid}```"
    for block in reversed(blocks):
        content = block.content(page)
        if content and not _ONE_DIAGRAM.fullmatch(content):
            raise InvalidInput(f"the block at line {block.line} holds more than a mermaid fence. Move the rest out")
        if content != tidy(fenced):
            text = "".join(block.indent + line + block.newline for line in fenced.split("\n"))
            page = page[: block.start] + text + page[block.end :]
    return page
