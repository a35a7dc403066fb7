"""`python -m specwatch`, for where the `specwatch` script is not on the path."""

import sys

from specwatch.cli.main import main

sys.exit(main())
