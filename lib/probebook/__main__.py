import sys

from probebook_app.cli import main

sys.exit(main())
