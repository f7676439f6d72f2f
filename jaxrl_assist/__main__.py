import sys

from jaxrl_assist.cli import main

sys.exit(main())
