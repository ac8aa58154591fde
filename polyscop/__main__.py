import sys

from polyscop.cli import main

sys.exit(main())
