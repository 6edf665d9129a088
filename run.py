"""The entry point; the installed `lfr` command is the same. Try `python run.py --help`."""

from lfr.cli import main

if __name__ == "__main__":
    main()
