"""Joins C++ sources, so that the compiler parses and instantiates what they share once.

Takes the number of outputs, their paths, and the sources. A source stays apart from one
whose private names it mentions, or whose headers declare its own.
"""

import dataclasses
import functools
import pathlib
import re
import sys
from collections.abc import Iterable

_MOST_SOURCES = 12  # More would save little, and leave cores idle.

# These rely on clang-format, which indents all but a namespace's own declarations.
_ANONYMOUS = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.M | re.S)
_DECLARED = re.compile(r"^(?=[\w\[]).*?(\w+)(?:[(\[;]| [={:]| final)", re.M)
_ENUMERATORS = re.compile(r"^enum (?!class)[^{]*\{(.*?)\}", re.M | re.S)
_INCLUDED = re.compile(r'^#include "(.*)"', re.M)
_MACRO = re.compile(r"^#define (\w+)", re.M)
_IMPORTED = re.compile(r"^using [\w:]+::(\w+);", re.M)
_DIRECTIVE = re.compile(r"^using (namespace|enum) ", re.M)
_NO_NAME = re.compile(
    r'//.*|"(?:\\.|[^"\\\n])*"|(?:\.|->)\w+|\b(?:INSTANTIATE_)?TEST\w*'
)


@functools.cache
def _declared_in_headers(path: str) -> set[str]:
    """The names in the project's headers that the file includes, directly or not."""
    names = set()
    for header in _INCLUDED.findall(pathlib.Path(path).read_text()):
        if (file := pathlib.Path(header)).exists():
            names |= {
                *_DECLARED.findall(file.read_text()),
                *_declared_in_headers(header),
            }
    return names


@dataclasses.dataclass(frozen=True)
class _Source:
    path: str
    private: set[str]
    mentioned: set[str]
    opens_namespace: bool  # Its names are unknown, so nothing may follow it.

    @classmethod
    def read(cls, path: str) -> "_Source":
        text = pathlib.Path(path).read_text()
        anonymous = "".join(_ANONYMOUS.findall(text))
        imported = set(_IMPORTED.findall(text))
        private = {
            *_DECLARED.findall(anonymous),
            *re.findall(r"\bk\w+", " ".join(_ENUMERATORS.findall(anonymous))),
            *_MACRO.findall(text),
            *imported,
        }
        mentioned = set(re.findall(r"\w+", _NO_NAME.sub(" ", text))) - imported
        return cls(path, private, mentioned, bool(_DIRECTIVE.search(text)))

    def may_follow(self, other: "_Source") -> bool:
        ours, theirs = map(_declared_in_headers, (self.path, other.path))
        return not (
            other.opens_namespace
            or other.private & (self.mentioned | (ours - theirs))
            or self.private & (theirs - ours)
        )


def partition(paths: Iterable[str]) -> list[list[str]]:
    """Lists of sources that can be joined, in their order."""
    groups: list[list[_Source]] = []
    sources = map(_Source.read, paths)
    for source in sorted(sources, key=lambda s: (s.opens_namespace, s.path)):
        for group in groups:
            if len(group) < _MOST_SOURCES and all(map(source.may_follow, group)):
                group.append(source)
                break
        else:
            groups.append([source])
    return [[source.path for source in group] for group in groups]


def join(paths: Iterable[str]) -> str:
    """One source, in which messages and `__FILE__` still name each of these."""
    return "".join(f'#line 1 "{p}"\n{pathlib.Path(p).read_text()}\n' for p in paths)


def main() -> None:
    count, paths = int(sys.argv[1]), sys.argv[2:]
    groups = partition(paths[count:])
    for i, output in enumerate(paths[:count]):
        # With too few outputs, groups share one, and the compiler reports any clash.
        pathlib.Path(output).write_text("".join(map(join, groups[i::count])))


if __name__ == "__main__":
    main()
