"""A docstring, shared out between a tool's description and those of its parameters.

The parser only finds the parameters. The description is the author's own text less their entries, since the parser
drops whatever it does not understand.
"""

import re
from inspect import Parameter
from itertools import pairwise

# Beside an annotation, these words in a parameter's type tell the model nothing that the schema does not.
TYPE_WORDS = re.compile(
    r"optional|required|default|defaults|to|of|or|none|any|union|obj|class|str(ing)?s?|int(eger)?s?|floats?|numbers?"
    r"|bool(ean)?s?|lists?|dict(ionary)?|tuples?|sets?|sequence|iterable|mapping|array|like"
)
GOOGLE_HEADING = re.compile(r"Args:|Arguments:|Parameters:|Params:|Attributes:")
UNDERLINE = re.compile(r"-{3,}")
NUMPY_ENTRY = re.compile(r"[\w*]+(, [\w*]+)*( :.*)?")


class Docstring:
    """Google, NumPy, reST or Epydoc style."""

    def __init__(self, text: str) -> None:
        import docstring_parser

        try:
            parsed = docstring_parser.parse(text)
        except (docstring_parser.ParseError, IndexError):
            parsed = docstring_parser.Docstring()
        self._opening = "\n\n".join(part for part in (parsed.short_description, parsed.long_description) if part)
        self._entries = {entry.arg_name: entry.description or "" for entry in parsed.params}
        lines = text.splitlines()
        written = [number for number, line in enumerate(lines) if line.strip()]
        self._lines = lines
        self._sections = written[len(_stripped_lines(self._opening)) :]
        """The numbers of the lines after the opening, less the blank ones."""

    def about(self, name: str) -> str:
        """What it says of one parameter."""
        return self._entries.get(name, "")

    def without(self, described: list[Parameter], hidden: list[Parameter]) -> str:
        """All of it, less the entries of parameters that the schema describes or that the model is not to see."""
        gone: set[int] = set()
        for parameter in described:
            gone.update(self._entry(parameter, is_hidden=False))
        for parameter in hidden:
            gone.update(self._entry(parameter, is_hidden=True))
        gone.update(self._empty_headings(gone))
        start = self._sections[0] if self._sections else len(self._lines)
        rest = "\n".join(line for number, line in enumerate(self._lines[start:], start) if number not in gone)
        rest = re.sub(r"\n{3,}", "\n\n", rest).strip("\n").rstrip()
        return "\n\n".join(part for part in (self._opening, rest) if part)

    def _entry(self, parameter: Parameter, is_hidden: bool) -> list[int]:
        """The lines of a parameter's entry. There are none if it says more than the parser found."""
        if parameter.name not in self._entries:
            return []
        name = re.escape(parameter.name)
        heads = [
            re.compile(rf"[:@]\w+ +(?P<type>.*? )??{name} *:(?P<text>.*)"),
            re.compile(rf"{name} *(\((?P<type>.*?)\))? *:(?P<text>.*)"),
            re.compile(rf"{name}( *:(?P<type>.*))?(?P<text>)"),
        ]
        wanted = _stripped_lines(self._entries[parameter.name])
        found = []
        is_placed = False
        for index, number in enumerate(self._sections):
            line = self._lines[number].strip()
            if typed := re.fullmatch(rf"[:@]type +{name} *:(.*)", line):
                found += [number] if is_hidden or _says_only_the_type(typed[1], parameter) else []
                continue
            for head in filter(None, (pattern.fullmatch(line) for pattern in heads)):
                first = _stripped_lines(head["text"])
                after = self._sections[index + 1 : index + 1 + max(0, len(wanted) - len(first))]
                is_whole = [*first, *(self._lines[later].strip() for later in after)] == wanted
                if is_whole and not is_placed and (is_hidden or _says_only_the_type(head["type"] or "", parameter)):
                    found += [number, *after]
                    is_placed = True
        return found

    def _empty_headings(self, gone: set[int]) -> list[int]:
        """The lines of headings, such as `Args:`, that have nothing left under them."""
        found = []
        kept = [number for number in self._sections if number not in gone]
        before_an_entry = {number for number, later in pairwise(self._sections) if later in gone}
        for index, number in enumerate(kept):
            if number not in before_an_entry:
                continue
            line = self._lines[number].strip()
            following, then, *_ = [*(self._lines[later] for later in kept[index + 1 : index + 3]), "", ""]
            if GOOGLE_HEADING.fullmatch(line) and not following.startswith(" "):
                found.append(number)
            elif UNDERLINE.fullmatch(line) and (UNDERLINE.fullmatch(then) or not NUMPY_ENTRY.fullmatch(following)):
                found += [number - 1, number]
        return found


def _stripped_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _says_only_the_type(written: str, parameter: Parameter) -> bool:
    """False for `int, in cents`, and for any type that the signature does not give."""
    words = set(re.findall(r"\w+", written.lower()))
    if parameter.annotation is parameter.empty:
        return words <= {"optional"}
    known = set(re.findall(r"\w+", f"{parameter.annotation!r} {parameter.default!r}".lower()))
    return all(TYPE_WORDS.fullmatch(word) for word in words - known)
