"""The subgraphs of a pass that was saved, and their translations on disk.

AOTAutograd saves a pass before its first call, which decides the sizes and strides. So
translations are files beside its entries, and each is written when it is made.
"""

import contextlib
import hashlib
import pathlib
import pickle
import uuid
from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor.codecache import write_atomic

import sednn
from sednn.torch import layouts
from sednn.torch.dynamo import pickling
from sednn.torch.dynamo.program import Translation
from sednn.torch.dynamo.subgraph import Subgraph

# The most files for one subgraph, so that sizes which keep changing do not fill the disk.
_MOST_TRANSLATIONS = 16


class _Pass:
    """The subgraphs of one pass. Their nodes are unpickled only when one is read."""

    def __init__(self, subgraphs: Sequence[Subgraph]) -> None:
        self._subgraphs: Sequence[Subgraph] | None = subgraphs
        self._data = pickling.dumps(subgraphs, with_meta=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_subgraphs": None}

    def __getitem__(self, index: int) -> Subgraph:
        if self._subgraphs is None:
            self._subgraphs = pickling.loads(self._data)
        return self._subgraphs[index]


class StoredSubgraph:
    """Stands in for a `Subgraph`, in the process that saved it and in later ones."""

    def __init__(self, whole: _Pass, index: int) -> None:
        self._pass, self._index = whole, index
        # Only the entry that holds it knows this name, so its key covers the files too.
        self._name = uuid.uuid4().hex

    def traced_arguments(self) -> list[Any]:
        return self._pass[self._index].traced_arguments()

    def translate(
        self, arguments: Sequence[Any], frozen: frozenset[int]
    ) -> Translation:
        if not autograd_cache.should_use_local_autograd_cache():
            return self._pass[self._index].translate(arguments, frozen)
        root = pathlib.Path(autograd_cache.AOTAutogradCache._get_tmp_dir())
        call = repr((sorted(frozen), list(map(_form_of, arguments))))
        path = root / "sednn" / self._name / hashlib.sha256(call.encode()).hexdigest()
        translation: Translation
        try:
            translation = pickling.loads(path.read_bytes())
        except (OSError, sednn.InvalidArgumentError):
            translation = self._pass[self._index].translate(arguments, frozen)
            _write(path, translation)
        return translation


def store(subgraphs: Sequence[Any]) -> list[StoredSubgraph]:
    """Raises if their nodes cannot be pickled."""
    whole = _Pass(subgraphs)
    return [StoredSubgraph(whole, i) for i in range(len(subgraphs))]


def _form_of(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    return x.device, x.dtype, x.shape, layouts.strides_in_use(x)


def _write(path: pathlib.Path, translation: Translation) -> None:
    """A file that is not written only costs the next process a translation."""
    with contextlib.suppress(OSError, pickle.PicklingError, TypeError):
        if path.exists() or len(list(path.parent.glob("*"))) < _MOST_TRANSLATIONS:
            write_atomic(str(path), pickling.dumps(translation), make_dirs=True)
