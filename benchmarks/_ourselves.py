"""A side of ablation.py: whyloop."""

import json
import sys

from _stockroom import study

from whyloop.analysis import decided
from whyloop.runners import run
from whyloop.traces import Store

model, store, options = *sys.argv[1:3], json.loads(sys.argv[3])
run(study(model, **options), Store(store), until=decided if options.get("until_decided") else None)
