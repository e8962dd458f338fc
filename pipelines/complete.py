"""The same as `kge-keras complete`."""

import sys

from kge_keras.cli import main

sys.exit(main(["complete", *sys.argv[1:]]))
