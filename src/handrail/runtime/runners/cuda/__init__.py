"""Runs a model on an NVIDIA GPU, with Triton kernels and CUDA graphs.

`startup` builds and checks a `runner`. That stages each batch as `inputs`, runs a `forward` pass
over the paged `attention`, and has `readout` answer the queries on the device.
"""
