"""`python -m toolkit`, which is also how torchrun starts a command."""

import sys

from toolkit.cli import main

if __name__ == "__main__":
    sys.exit(main())
