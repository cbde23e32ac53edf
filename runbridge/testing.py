"""The public names of `bridge.testing`. Run as a program, it checks a real account."""

import sys

from bridge.testing import *  # noqa: F403
from bridge.testing import __all__ as __all__

if __name__ == "__main__":
    from bridge.testing.account import main

    sys.exit(main(sys.argv[1:]))
