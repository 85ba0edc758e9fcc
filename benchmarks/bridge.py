"""Runs a sednn graph on PyTorch's tensors, through libsednn_bridge.so."""

import ctypes
import pathlib
from collections.abc import Mapping

import torch

EFFORTS = ("off", "default", "full")

LIBRARY = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libsednn_bridge.so")))
LIBRARY.BridgeCreate.restype = ctypes.c_void_p
LIBRARY.BridgeMessage.restype = ctypes.c_char_p
LIBRARY.BridgeStages.restype = ctypes.c_char_p
LIBRARY.BridgeRecord.restype = ctypes.c_bool
LIBRARY.BridgeReplay.restype = ctypes.c_bool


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
        plan: str = "",  # As JSON, for the costliest piece.
    ) -> None:
        self._tensors = dict(tensors)  # The commands hold only their addresses.
        self._bridge = ctypes.c_void_p(LIBRARY.BridgeCreate())
        for name, tensor in tensors.items():
            LIBRARY.BridgeAddTensor(
                self._bridge,
                name.encode(),
                ctypes.c_void_p(tensor.data_ptr()),
                ctypes.c_size_t(tensor.nbytes),
            )
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        options = EFFORTS.index(tuning), cache.encode(), allow_tf32, dynamic_shapes
        self._check(
            LIBRARY.BridgeRecord(
                self._bridge, graph.encode(), stream, *options, plan.encode()
            )
        )
        self.candidates_timed: int = LIBRARY.BridgeCandidatesTimed(self._bridge)
        self.stages: str = LIBRARY.BridgeStages(self._bridge).decode()

    def __call__(self) -> None:
        self._check(LIBRARY.BridgeReplay(self._bridge))

    def close(self) -> None:
        LIBRARY.BridgeDestroy(self._bridge)

    def explain(self) -> str:
        message: bytes = LIBRARY.BridgeMessage(self._bridge)
        return message.decode()

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise RuntimeError(self.explain())
