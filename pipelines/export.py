"""The same as `kge-keras export`."""

import sys

from kge_keras.cli import main

sys.exit(main(["export", *sys.argv[1:]]))
