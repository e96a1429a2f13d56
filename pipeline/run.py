"""`python pipeline/run.py ARGS` is `faceshard build ARGS`. `ray submit` copies this file alone."""

import os
import sys

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    # Python puts the script's folder first, where its neighbours would hide other modules.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    if os.path.isfile(os.path.join(folder, "../faceshard/pipeline/run.py")):  # a checkout runs its own code
        sys.path.insert(0, os.path.dirname(folder))
    try:
        from faceshard.pipeline.cli.entry import main
    except ImportError:
        sys.exit("faceshard is not installed for this Python. Install it on the head and on every node.")
    sys.exit(main(["build", *sys.argv[1:]]))
