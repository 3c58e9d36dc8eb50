"""`python -m tests.fuzz messages|edit`, and then libFuzzer's options."""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["langgraph_checkpoint_headers", "langgraph.checkpoint"]):
    from tests.fuzz import targets

logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
target = getattr(targets, sys.argv[1])
corpus = Path(tempfile.mkdtemp(prefix="corpus-"))
for number, seed in enumerate(targets.SEEDS[target]):
    (corpus / str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], atheris.instrument_func(target))
atheris.Fuzz()
