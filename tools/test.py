"""The same as `grada-mm test`."""

import sys

from grada_mm.cli.main import main

if __name__ == '__main__':
    main(['test', *sys.argv[1:]])
