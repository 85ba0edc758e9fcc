"""apex's `BatchNorm2d_NHWC`. Its 14 functions are in `bnp`."""

from sednn.torch.batch_norm.layer import BatchNorm2d_NHWC

__all__ = ["BatchNorm2d_NHWC"]
