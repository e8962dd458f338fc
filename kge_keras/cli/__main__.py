"""Lets `python -m kge_keras.cli` stand in for `kge-keras`."""

from kge_keras.cli import main

raise SystemExit(main())
