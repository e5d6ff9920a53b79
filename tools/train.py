"""The same as `grada-mm train`."""

import sys

from grada_mm.cli.main import main

if __name__ == '__main__':
    main(['train', *sys.argv[1:]])
