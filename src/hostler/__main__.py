import sys

from hostler.cli import main

sys.exit(main())
