"""Replaces `flex_attention` in Dynamo's graph by sednn's attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

import sednn
from sednn.torch import custom_ops, functional, layouts
from sednn.torch.dynamo.flex_functions import Functions
from sednn.torch.dynamo.nodes import FLOATS, example_of, results_of
from sednn.torch.dynamo.translator import WHY_DECLINED, Declined, require

_BLOCK = 128  # Of sednn's `block_mask`.
_ONE_BLOCK = 1 << 30  # The block size with which PyTorch says that there is no mask.


def is_flex_attention(node: Node) -> bool:
    is_op = isinstance(node.target, torch._ops.HigherOrderOperator)
    return is_op and node.target.name() == "flex_attention"


def replace_flex_attention(module: GraphModule, node: Node) -> None:
    """Or leaves the reason on the node, for the fallback that it becomes."""
    try:
        call = _Call(module, node)
    except (Declined, sednn.InvalidArgumentError) as reason:
        node.meta["custom"] = {**node.meta.get("custom", {}), WHY_DECLINED: str(reason)}
        return

    def sednn_flex_attention(*arguments: Any) -> Any:
        return call.run(*arguments)

    node.target, node.args = sednn_flex_attention, tuple(call.sources)


class _Blocks(NamedTuple):
    """The lists of a `BlockMask`. The last two may be None."""

    partial_counts: Any
    partial_indices: Any
    full_counts: Any
    full_indices: Any

    def dense(self, columns: int) -> Tensor:
        """Whether each block is listed: [batch, heads, rows, columns]."""
        found = _listed(self.partial_counts, self.partial_indices, columns)
        if self.full_counts is None:
            return found
        return found | _listed(self.full_counts, self.full_indices, columns)


def _listed(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    places = torch.arange(indices.shape[-1], device=indices.device)
    wanted = torch.arange(columns, device=indices.device)
    listed = torch.where(places < counts[..., None], indices, -1)
    return (listed[..., None, :] == wanted[:, None]).any(-1)


def _blocks_for(length: int, size: int) -> int:
    return (length + size - 1) // size


def _traced(argument: Any) -> Any:
    return example_of(argument) if isinstance(argument, Node) else argument


def _require_plain_gradients(name: str, function: GraphModule) -> None:
    """sednn derives the gradient from what the function computes."""
    for node in function.graph.nodes:
        target = getattr(node.target, "__name__", node.target)
        require(
            target not in ("detach", "_get_data_attr", "_set_grad_enabled")
            and not isinstance(node.target, torch._ops.HigherOrderOperator),
            f"its {name} calls {target}",
        )


class _Call:
    """One call, with the arguments of PyTorch's higher-order op."""

    def __init__(self, module: GraphModule, node: Node) -> None:
        q, k, v, score_mod, mask, scale, options, of_score, of_mask = node.args
        *self._block_size, mask_mod = mask[-3:]
        self._block_size = [int(_traced(size)) for size in self._block_size]
        self._score_mod, self._mask_mod = (
            module.get_submodule(function.target) for function in (score_mod, mask_mod)
        )
        self._in_log2 = options.get("BACKEND") != "FLASH"
        self._order = layouts.order_of(example_of(node)[0])
        self._arguments = (q, k, v, scale, _Blocks(*mask[2:6]), of_score, of_mask)
        #: What `run` takes.
        self.sources: list[Node] = []
        torch.fx.node.map_arg(self._arguments, self.sources.append)
        self.sources = list(dict.fromkeys(self.sources))

        examples = list(map(example_of, self.sources))
        q, k, _, _, blocks, *_ = self._unpack(examples)
        sizes = (*q.shape[:3], k.shape[2])
        _require_plain(examples, q)
        require(
            not any(pick.users for pick in results_of(node, 2)),
            "it returns the largest scores",
        )
        if torch.is_grad_enabled():
            _require_plain_gradients("score_mod", self._score_mod)
        self._has_blocks = self._block_size != [_ONE_BLOCK] * 2
        self._fits_blocks = all(size % _BLOCK == 0 for size in self._block_size)
        if self._has_blocks:
            self._require_matching(blocks.partial_counts, sizes)
        self._functions = Functions(self._both, q, sizes, examples)
        self._try_functions()

    def run(self, *given: Any) -> tuple[Tensor, Tensor, None]:
        q, k, v, scale, blocks, *_ = self._unpack(given)
        q, k, v = map(functional.autocast, (q, k, v))
        k, v = _for_batch(k, q), _for_batch(v, q)
        block_mask = None
        if self._has_blocks and self._fits_blocks:
            block_mask = self._block_mask(blocks, (q.shape[2], k.shape[2]))
        functions = self._functions
        o, lse = custom_ops.flex_attention(
            *(q, k, v, None, *functions.aux(given), None, block_mask, None, None, None),
            *(scale, False, None, 0.0, functions.score_mod, functions.mask_mod),
        )
        lse = lse / math.log(2) if self._in_log2 else lse
        return layouts.laid_out(o, self._order), lse, None

    def _unpack(self, given: Sequence[Any]) -> Any:
        known: Callable[[Node], Any] = dict(zip(self.sources, given, strict=True)).get
        return torch.fx.node.map_arg(self._arguments, known)

    def _both(self, score: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        position = batch, head, query, key = rest[:4]
        _, k, _, _, blocks, of_score, of_mask = self._unpack(rest[4:])
        visible = self._mask_mod(*position, *of_mask)
        if self._has_blocks and not self._fits_blocks:
            height, width = self._block_size
            table = blocks.dense(_blocks_for(k.shape[2], width))
            sample = (
                0 if table.shape[i] == 1 else x for i, x in enumerate([batch, head])
            )
            visible = visible & table[(*sample, query // height, key // width)]
        return self._score_mod(score, *position, *of_score), visible

    def _require_matching(self, counts: Tensor, sizes: Sequence[int]) -> None:
        rows = _blocks_for(sizes[2], self._block_size[0])
        require(
            counts.dim() == 3
            and all(counts.shape[i] in (1, sizes[i]) for i in (0, 1))
            and counts.shape[2] >= rows,
            f"its block mask of {list(counts.shape)} rows does not fit the scores",
        )

    def _block_mask(self, blocks: _Blocks, lengths: Sequence[int]) -> Tensor:
        mask = blocks.dense(_blocks_for(lengths[1], self._block_size[1]))
        for axis, length, size in zip((2, 3), lengths, self._block_size, strict=True):
            if size > _BLOCK:
                mask = torch.stack([mask] * (size // _BLOCK), axis + 1)
                mask = mask.flatten(axis, axis + 1)
            mask = mask.narrow(axis, 0, _blocks_for(length, _BLOCK))
        return mask

    def _try_functions(self) -> None:
        """Raises if the op refuses them, as it does one with too many nodes."""
        b = sednn.Builder()
        x = b.input("x", "f32", [1] * 4)
        aux = {
            f"aux{i}": b.input(f"aux{i}", "f32", [1] * rank)
            for i, rank in enumerate(self._functions.aux_ranks)
        }
        texts = {name: getattr(self._functions, name) for name in custom_ops.FUNCTIONS}
        custom_ops.add_op(b, "attention", {"q": x, "k": x, "v": x, **aux, **texts})


def _require_plain(examples: Sequence[Any], q: Tensor) -> None:
    require(q.dtype in FLOATS, f"it has tensors of {q.dtype}")
    require(q.device.type in ("cpu", "cuda"), f"it runs on {q.device}")
    for x in examples:
        sizes = x.shape if isinstance(x, Tensor) else [x]
        require(None not in layouts.hints(sizes), "it has a size that depends on data")
        if isinstance(x, Tensor):
            is_plain = isinstance(x, torch._subclasses.FakeTensor)
            require(is_plain, f"it has a tensor of the class {type(x).__name__}")


def _for_batch(x: Tensor, q: Tensor) -> Tensor:
    """One sample of keys and values may serve the whole batch."""
    return x if x.shape[0] == q.shape[0] else x.expand(q.shape[0], -1, -1, -1)
