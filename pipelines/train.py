"""The same as `kge-keras train`."""

import sys

from kge_keras.cli import main

sys.exit(main(["train", *sys.argv[1:]]))
