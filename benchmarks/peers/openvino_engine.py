"""A side of local.py: OpenVINO GenAI answers the waves of prompts in a JSON file, and prints its seconds.

Usage: python openvino_engine.py FOLDER WAVES THREADS. The folder has granite's own weights.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["CI"] = "true"  # This turns the exporter's telemetry off.

import openvino
import openvino_genai
import torch
import transformers
from optimum.exporters.openvino import main_export

folder, waves, threads = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), int(sys.argv[3])


def plain_granite():
    """Continuous batching takes no hybrid architecture, and all of this model's layers are attention."""
    hybrid = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    weights = {}
    for name, weight in hybrid.state_dict().items():
        if "input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), weight.chunk(2), strict=True):
                weights[name.replace("shared_mlp.input_linear", f"mlp.{part}")] = half
        else:
            weights[name.replace("shared_mlp.output_linear", "mlp.down_proj")] = weight
    settings = hybrid.config.to_dict()
    del settings["model_type"], settings["architectures"], settings["layer_types"]
    model = transformers.AutoModelForCausalLM.from_config(transformers.GraniteConfig(**settings))
    model.load_state_dict(weights)
    return model.bfloat16()


with tempfile.TemporaryDirectory() as exported:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for each in (plain_granite(), tokenizer):
        each.save_pretrained(f"{exported}/plain")
    main_export(f"{exported}/plain", exported, task="text-generation-with-past")
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching, scheduler.cache_size = True, 2
    scheduler.max_num_seqs, scheduler.max_num_batched_tokens = 64, 512
    properties = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16",
        "KV_CACHE_PRECISION": "bf16",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    pipeline = openvino_genai.ContinuousBatchingPipeline(exported, scheduler, "CPU", properties)
    greedy = openvino_genai.GenerationConfig(
        max_new_tokens=128, stop_token_ids={tokenizer.eos_token_id}, apply_chat_template=False
    )
    replies, began = [], time.perf_counter()
    for wave in waves:
        prompts = [openvino.Tensor(tokenizer(each, return_tensors="np").input_ids) for each in wave]
        results = pipeline.generate(prompts, [greedy] * len(wave))
        replies += [tokenizer.decode(each.m_generation_ids[0]) for each in results]
    seconds = time.perf_counter() - began
print(json.dumps([seconds, [each.removesuffix(tokenizer.eos_token) for each in replies]]))
