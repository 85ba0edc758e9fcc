"""NHWC batch norm over a group of ranks. Its public modules are `groupbn` and `bnp`."""
