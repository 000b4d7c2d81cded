"""``python -m dyntunnel``."""

from dyntunnel.cli import main

raise SystemExit(main())
