"""What the backend gives AOTAutograd for one pass: a callable that its cache can save."""

from typing import Any

from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache
from torch._inductor.output_code import OutputCode

import sednn
from sednn.torch.dynamo import pickling, stored, unused_results
from sednn.torch.dynamo.partition import Stitched


class CompiledPass(OutputCode):  # type: ignore[misc]
    """Boxed: it takes a list of the inputs, and empties it.

    AOTAutograd saves a shallow copy after `prepare_for_serialization`, and calls
    `post_compile` on one that it has loaded.
    """

    def __init__(
        self,
        stitched: Stitched,
        optional: unused_results.Tangents | None = None,
        refusal: str = "",
        backward_takes_none: bool = False,
        is_savable: bool = True,
    ) -> None:
        """A call raises `refusal`, if there is one."""
        super().__init__()
        self._boxed_call = True
        self.backward_takes_none = backward_takes_none
        self._optional = optional
        self._refusal = refusal
        self._is_savable = is_savable
        self._module, self._regions = stitched.module, stitched.regions
        self._saved = b""

    def __call__(self, inputs: list[Any]) -> Any:
        if self._refusal:
            raise sednn.UnsupportedError(self._refusal)
        if self._optional:
            unused_results.fill_in(inputs, self._optional)
        return self._module.forward(inputs)

    def prepare_for_serialization(self) -> None:
        if not self._is_savable:
            raise BypassAOTAutogradCache("it holds only for some values of a float")
        subgraphs = [region.subgraph for region in self._regions]
        try:
            self._use(stored.store(subgraphs))
            self._saved = pickling.dumps((self._module, self._regions))
        except Exception as error:  # Pickling an arbitrary object can raise anything.
            self._use(subgraphs)
            raise BypassAOTAutogradCache(f"sednn cannot save it: {error}") from error
        self._module, self._regions = None, []

    def post_compile(self, *_: Any) -> None:
        self._module, self._regions = pickling.loads(self._saved)
        self._saved = b""

    def _use(self, subgraphs: list[Any]) -> None:
        for region, subgraph in zip(self._regions, subgraphs, strict=True):
            region.subgraph = subgraph
