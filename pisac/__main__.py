"""`python -m pisac` is the `pisac` command."""

import sys

from pisac.cli import main

sys.exit(main())
