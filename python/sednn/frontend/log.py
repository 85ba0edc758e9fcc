"""The log that CUDNN_FRONTEND_LOG_INFO=1 and CUDNN_FRONTEND_LOG_FILE turn on."""

import json
import os
import sys
from collections.abc import Callable

from sednn.frontend.description import Description

# cudnn-frontend's names for kinds of node, where they are not ours in capitals.
_TAGS = {
    "adalayernorm": "ADA_LAYER_NORM",
    "adalayernorm_backward": "ADA_LAYER_NORM_BPROP",
    "batchnorm_backward": "DBN",
    "gen_index": "POINTWISE",
    "instancenorm": "INSTANCE_NORM",
    "instancenorm_backward": "INSTANCE_NORM_BPROP",
    "layernorm": "LAYER_NORM",
    "layernorm_backward": "LAYER_NORM_BPROP",
    "rmsnorm": "RMS_NORM",
    "rmsnorm_backward": "RMS_NORM_BPROP",
    "sdpa_backward": "SDPA_BWD",
    "sdpa_fp8": "SDPA_FP8_FWD",
    "sdpa_fp8_backward": "SDPA_FP8_BWD",
    "sdpa_mxfp8": "SDPA_MXFP8_FWD",
    "sdpa_mxfp8_backward": "SDPA_MXFP8_BWD",
}


def write(text: Callable[[], str]) -> None:
    path = os.environ.get("CUDNN_FRONTEND_LOG_FILE")
    if not path or os.environ.get("CUDNN_FRONTEND_LOG_INFO", "0") in ("", "0"):
        return
    if path in ("stdout", "stderr"):
        print(text(), file=getattr(sys, path))
    else:
        with open(path, "a", encoding="utf-8") as file:
            print(text(), file=file)


def line_of(description: Description) -> str:
    """JSON, with the "context", "nodes" and "tensors" by which readers of such logs go."""
    context = description.to_data()
    nodes = [
        {"tag": _TAGS.get(node["kind"], node["kind"].upper()), **node}
        for node in context.pop("nodes")
    ]
    tensors = context.pop("tensors")
    return json.dumps({"context": context, "nodes": nodes, "tensors": tensors})
