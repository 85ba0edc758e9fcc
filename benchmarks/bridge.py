"""Runs a sednn graph on PyTorch's tensors, through libsednn_bridge.so."""

import ctypes
import pathlib
from collections.abc import Mapping

import torch

EFFORTS = ("off", "default", "full")


class Recorded:
    """A graph that is tuned, bound and recorded. Calling it replays it."""

    def __init__(
        self,
        graph: str,
        tensors: Mapping[str, torch.Tensor],
        *,
        tuning: str = "default",
        cache: str = "",
        allow_tf32: bool = True,
        dynamic_shapes: bool = False,
    ) -> None:
        self._tensors = dict(tensors)  # The commands hold only their addresses.
        self._library = ctypes.CDLL(
            str(pathlib.Path(__file__).with_name("libsednn_bridge.so"))
        )
        self._library.BridgeCreate.restype = ctypes.c_void_p
        self._library.BridgeMessage.restype = ctypes.c_char_p
        self._library.BridgeRecord.restype = ctypes.c_bool
        self._library.BridgeReplay.restype = ctypes.c_bool
        self._bridge = ctypes.c_void_p(self._library.BridgeCreate())
        for name, tensor in tensors.items():
            self._library.BridgeAddTensor(
                self._bridge,
                name.encode(),
                ctypes.c_void_p(tensor.data_ptr()),
                ctypes.c_size_t(tensor.nbytes),
            )
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        options = EFFORTS.index(tuning), cache.encode(), allow_tf32, dynamic_shapes
        self._check(
            self._library.BridgeRecord(self._bridge, graph.encode(), stream, *options)
        )
        self.candidates_timed: int = self._library.BridgeCandidatesTimed(self._bridge)

    def __call__(self) -> None:
        self._check(self._library.BridgeReplay(self._bridge))

    def close(self) -> None:
        self._library.BridgeDestroy(self._bridge)

    def explain(self) -> str:
        message: bytes = self._library.BridgeMessage(self._bridge)
        return message.decode()

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise RuntimeError(self.explain())
