"""python -m slimtensor."""

import sys

from slimtensor.cli import main

if __name__ == "__main__":
    sys.exit(main())
