"""The same as `kge-keras tune`."""

import sys

from kge_keras.cli import main

sys.exit(main(["tune", *sys.argv[1:]]))
