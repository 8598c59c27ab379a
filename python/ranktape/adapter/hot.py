"""The piece in C++ that takes over what runs at every operation, where it has been built."""

from typing import Any

piece: Any = None
