"""Importing this defines the operators in `torch.ops.einsmith`, as the first call on a tensor does."""

from . import _torch  # noqa: F401
