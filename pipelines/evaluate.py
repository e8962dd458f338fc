"""The same as `kge-keras evaluate`."""

import sys

from kge_keras.cli import main

sys.exit(main(["evaluate", *sys.argv[1:]]))
