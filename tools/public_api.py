"""The public C++ headers, and the names that the shared library exports for them.

Bazel runs it as `public_api.py OUTPUT ROOT`, to write the linker's version script.
"""

import pathlib
import re
import sys
from collections.abc import Iterable, Iterator

# These, and all that they include, are public.
_ROOTS = (
    "cuda/cuda_dnn.h",
    "cuda/groupbn.h",
    "cuda/nccl_exchange.h",
    "cuda/runtime/cuda_platform.h",
    "cuda/runtime/gpu_descriptions.h",
    "dnn/*.h",
    "dnn/compiler/replayer.h",
    "dnn/io/checkpoint.h",
    "dnn/io/graph_proto.h",
    "dnn/io/text.h",
    "dnn/ops/ops.h",
    "stream_executor/*.h",
    "stream_executor/host/host_platform.h",
    "support/status_macros.h",
)
# These include only each other.
FRONTEND = "frontend/include"
INCLUDE = re.compile(r'^#include "(.*)"', re.MULTILINE)

_NOT_CODE = re.compile(r'"[^"\n]*"|//.*')
_NAMESPACE = re.compile(r"namespace ([\w:]+) \{")
_TYPE = re.compile(r"(?:class|struct) (\w+)[^;]*$")
_FUNCTION = re.compile(r"(\w+)\(")
# In Itanium's mangling: a function or variable, a member with its qualifiers, a type's
# information and tables, a static local, and a thunk.
_PREFIXES = ("_ZN", "_ZN[KRO]", "_ZNK[RO]", "_ZT[ISV]N", "_ZZN", "_ZTh*_N")


def reached_from(root: pathlib.Path, headers: Iterable[str]) -> set[str]:
    """These, and what they include. Another project's header is named but not read."""
    reached, pending = set(), list(headers)
    while pending:
        name = pending.pop()
        if name not in reached and (root / name).exists():
            pending += INCLUDE.findall((root / name).read_text())
        reached.add(name)
    return reached


def headers(root: pathlib.Path) -> list[str]:
    paths = (path for pattern in _ROOTS for path in root.glob(pattern))
    reached = reached_from(root, (str(path.relative_to(root)) for path in paths))
    return sorted(name for name in reached if (root / name).exists())


def declared_in(text: str) -> Iterator[tuple[str, ...]]:
    """The types and functions of its namespaces, which the format starts in column 0."""
    scopes: list[tuple[int, str]] = []  # The open namespaces, each with its depth.
    depth = 0
    for line in _NOT_CODE.sub("", text).splitlines():
        path = tuple(name for _, scope in scopes for name in scope.split("::"))
        if opened := _NAMESPACE.match(line):
            scopes.append((depth, opened[1]))
        elif path and line[:1].isalpha():
            if " operator" in f" {line}":
                yield (*path, "operator")
            elif found := _TYPE.match(line) or _FUNCTION.search(line):
                yield (*path, found[1])
        depth += line.count("{") - line.count("}")
        scopes = [scope for scope in scopes if scope[0] < depth]


def _mangled(name: str) -> str:
    return "[a-z][a-zA-Z]E" if name == "operator" else f"{len(name)}{name}"


def version_script(root: pathlib.Path) -> str:
    paths = [*(root / name for name in headers(root)), *(root / FRONTEND).rglob("*.h")]
    names = {x for path in paths for x in declared_in(path.read_text())}
    names.add(("cudnn_frontend",))
    patterns = (
        f"    {prefix}{''.join(map(_mangled, name))}*;\n"
        for name in sorted(names)
        for prefix in _PREFIXES
    )
    return f"{{\n  global:\n{''.join(patterns)}  local: *;\n}};\n"


if __name__ == "__main__":
    pathlib.Path(sys.argv[1]).write_text(version_script(pathlib.Path(sys.argv[2])))
