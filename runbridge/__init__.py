"""The public names of `bridge`."""

from typing import TYPE_CHECKING

from bridge import __all__ as __all__

if TYPE_CHECKING:
    from bridge import *  # noqa: F403
else:
    from bridge import __dir__, __getattr__  # noqa: F401
