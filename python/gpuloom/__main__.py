"""`python -m gpuloom` is the `gpuloom` command."""

import sys

from gpuloom._native import main

if __name__ == "__main__":
    sys.exit(main())
