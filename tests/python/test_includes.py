"""The rules of the C++ layers that Bazel's visibility cannot hold."""

import pathlib
import re

import pytest

from tools.public_api import reached_from

ROOT = pathlib.Path(__file__).parents[2]
PUBLIC = [
    *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("dnn/*.h"))),
    "dnn/compiler/executable.h",
    "dnn/compiler/options.h",
    "hlo/pass.h",
]
# Those of the compiler, and the plain structs in their signatures.
PUBLIC_OF_COMPILER = {
    "dnn/compiler/executable.h",
    "dnn/compiler/options.h",
    "dnn/compiler/piece/plan.h",
    "dnn/compiler/program/report.h",
}
INTERNAL = ("dnn/compiler/", "dnn/calls/", "dnn/host/", "cuda/", "proto/")


@pytest.mark.parametrize("header", PUBLIC)
def test_a_public_header_includes_no_pass_or_engine(header):
    internal = {
        name for name in reached_from(ROOT, [header]) if name.startswith(INTERNAL)
    }
    assert internal <= PUBLIC_OF_COMPILER


def test_the_compiler_names_no_vendors_library():
    sources = [p for p in ROOT.glob("dnn/compiler/**/*") if p.suffix in (".h", ".cc")]
    assert sources
    vendor = re.compile("cudnn|cublas|nvrtc|nccl|eigen", re.IGNORECASE)
    assert [path for path in sources if vendor.search(path.read_text())] == []


def test_the_frontends_headers_need_no_other_header_of_the_project():
    headers = list(ROOT.glob("frontend/include/**/*.h"))
    assert headers
    for header in headers:
        for quote, name in re.findall(
            r'^#include (["<])(.*).$', header.read_text(), re.MULTILINE
        ):
            if quote == '"':
                assert (header.parent / name).exists()
            else:  # A client's own JSON library is included if it is there.
                assert "/" not in name or name == "nlohmann/json.hpp"
