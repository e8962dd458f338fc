"""The same as `kge-keras query`."""

import sys

from kge_keras.cli import main

sys.exit(main(["query", *sys.argv[1:]]))
