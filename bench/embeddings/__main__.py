import sys

from bench.embeddings.command import main

sys.exit(main(sys.argv[1:]))
