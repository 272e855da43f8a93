"""A side of ablation.py and tuning.py: whyloop. It prints each decode as JSON.

Its options are a study's keys, and `context`, which overrides llama.cpp's own options, and `without`,
which takes a part of the engine away.
"""

import json
import sys
import time
from statistics import fmean

import llama_cpp
from _stockroom import study

from whyloop.analysis import decided
from whyloop.runners import run
from whyloop.runners.backends.llama import backend, native
from whyloop.traces import Store

model, store, options = *sys.argv[1:3], json.loads(sys.argv[3])
overrides, without, decodes = options.pop("context", {}), options.pop("without", None), []
make_context = llama_cpp.llama_init_from_model


def overridden(weights, parameters):
    for name, value in overrides.items():
        setattr(parameters, name, value)
    return make_context(weights, parameters)


class Watched(native.Context):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self.can_share = without != "shared prefixes"

    def decode(self, rows):
        _, positions, sequences, wanted = zip(*rows, strict=True)
        began, used = time.perf_counter(), time.process_time()
        has_room = super().decode(rows)
        if has_room:
            size = {"sequences": len(set(sequences)), "tokens": len(rows), "sampled": sum(wanted)}
            cost = {"began": began, "cpu_s": time.process_time() - used}
            decodes.append({**size, **cost, "position": fmean(positions)})
        return has_room


llama_cpp.llama_init_from_model, backend.Context = overridden, Watched
run(study(model, **options), Store(store), until=decided if options.get("until_decided") else None)
print(json.dumps(decodes))
