"""A model's own weights give on our engine what they give under transformers' own `generate`."""

import asyncio
import json
import random
from pathlib import Path
from unittest import mock

import pytest
from support import command, rows

from whyloop.runners import Request
from whyloop.runners.messages import ContextOverflow
from whyloop.runners.models import open_model
from whyloop.runners.models.base import Settings
from whyloop.traces import UserError

pytestmark = pytest.mark.model

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,
    "bos_token_id": None,
    "pad_token_id": None,
}
# Each has its own settings, and whether it can share a prefix.
ARCHITECTURES = {
    "llama": ({}, True),
    "qwen3": ({}, True),
    "mistral": ({"sliding_window": 24}, True),
    "gemma2": ({"sliding_window": 24, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 8}, True),
    # Its layers differ in width, and the last two read the keys of the first two.
    "gemma4_text": (
        {
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "sliding_window": 24,
            "global_head_dim": 16,
            "vocab_size_per_layer_input": 257,
            "hidden_size_per_layer_input": 8,
        },
        True,
    ),
    # Each layer attends twice.
    "diffllama": ({}, True),
    "jetmoe": ({"kv_channels": 8, "num_local_experts": 4}, True),
    # Its window is only in its mask.
    "phimoe": ({"sliding_window": 24, "num_local_experts": 4}, False),
    # It has to be told each token's position.
    "bamba": (
        {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16},
        False,
    ),
    # It returns no cache.
    "recurrent_gemma": ({"block_types": ["recurrent", "attention"], "w_init_variance_scale": 9.0}, False),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, False),
    "bloom": ({}, False),
    "mamba": ({}, False),
}


def random_model(folder, architecture, **changes):
    import tokenizers
    import torch
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({each: n for n, each in enumerate(alphabet)}, []))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    letters.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<|end|>")
    own, _ = ARCHITECTURES.get(architecture, ({}, None))
    settings = SMALL | own | changes | {"eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(architecture, vocab_size=len(tokenizer), **settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def replies(name, waves, **settings):
    """Send each wave of requests at once."""
    backend = open_model(name, Path(), Settings(threads=1, **settings))

    async def ask():
        await backend.open(4)
        try:
            return [each for wave in waves for each in await asyncio.gather(*map(backend.generate, wave))]
        finally:
            await backend.close()

    return asyncio.run(ask())


def own_reply(model, tokenizer, request):
    prompt = tokenizer(request.prompt, return_tensors="pt").input_ids
    made = model.generate(prompt, max_new_tokens=request.max_tokens, do_sample=False)[0, prompt.shape[1] :]
    return tokenizer.decode(made, skip_special_tokens=True, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_are_those_of_generate_whatever_is_shared_or_evicted(tmp_path, architecture):
    model, tokenizer = random_model(tmp_path, architecture)
    draw = random.Random(0)

    def text(length):
        return "".join(draw.choices("abcdefgh", k=length))

    prompts = [text(150), text(90)]
    for _ in range(24):
        prompts.append(draw.choice(prompts[-6:])[: draw.randrange(40, 200)] + text(draw.randrange(1, 40)))
    requests = [Request(prompt=each, max_tokens=6) for each in prompts]
    waves = [requests[start : start + 6] for start in range(0, len(requests), 6)]
    ours = replies(f"hf:{tmp_path}", waves, dtype="float32", context=300, kv_tokens=500)
    # Random weights write bytes that are no text, which the two mark differently.
    theirs = [own_reply(model, tokenizer, each).replace("\ufffd", "") for each in requests]
    assert [each.text.replace("\ufffd", "") for each in ours] == theirs
    assert len(set(theirs)) > 3
    assert any(each.reused_tokens for each in ours) == ARCHITECTURES[architecture][1]


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma2"])
def test_sixteen_bits_round_no_worse_than_in_generate(tmp_path, architecture):
    model, tokenizer = random_model(tmp_path, architecture)
    draw = random.Random(0)
    prefix = "".join(draw.choices("abcdefgh", k=1100))
    requests = [
        Request(prompt=prefix + "".join(draw.choices("abcdefgh", k=length)), max_tokens=1)
        for length in range(1, 41)
    ]
    exact = [own_reply(model, tokenizer, each).strip("\ufffd") for each in requests]
    rounded = [own_reply(model.bfloat16(), tokenizer, each).strip("\ufffd") for each in requests]
    ours = [each.text.strip("\ufffd") for each in replies(f"hf:{tmp_path}", [requests], dtype="bfloat16")]
    # Near-ties fall either way.
    assert sum(map(str.__eq__, ours, exact)) >= sum(map(str.__eq__, rounded, exact)) - 2 >= 30
    assert len(set(exact)) > 3


def test_a_reply_may_cross_the_length_at_which_the_rotation_changes(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    lengths = {"original_max_position_embeddings": 32, "max_position_embeddings": 256}
    model, tokenizer = random_model(tmp_path, "phi3", rope_parameters=rope, **lengths)
    requests = [Request(prompt=("abcdefg" * 9)[:n], max_tokens=12) for n in (8, 28, 32, 33, 50)]
    ours = [
        each.text.replace("\ufffd", "") for each in replies(f"hf:{tmp_path}", [requests], dtype="float32")
    ]
    assert ours == [own_reply(model, tokenizer, each).replace("\ufffd", "") for each in requests]


@pytest.mark.parametrize(
    ("dtype", "bias", "value"), [("float16", 0, 300), ("float16", 600, 1), ("bfloat16", 600, 1)]
)
def test_sixteen_bits_hold_large_scores_and_sums(tmp_path, dtype, bias, value):
    """Every token has the same value, so whatever the weights of attention are, the reply is the same."""
    model, _ = random_model(tmp_path, "qwen2")
    for layer in model.requires_grad_(False).model.layers:
        attention = layer.self_attn
        attention.q_proj.weight.zero_()
        attention.q_proj.bias.fill_(bias)
        attention.k_proj.bias.fill_(bias)
        attention.v_proj.weight.zero_()
        attention.v_proj.bias.fill_(value)
        attention.o_proj.weight /= value
    model.save_pretrained(tmp_path)
    prompts = ["abcdefgh" * 50 + end for end in "abc"]
    requests = [
        Request(prompt=each, max_tokens=1, constraint=("lark", "start: /[!-~]+/")) for each in prompts
    ]
    exact, rounded = (
        [reply.text for reply in replies(f"hf:{tmp_path}", [requests], dtype=each)]
        for each in ("float32", dtype)
    )
    assert rounded == exact


def test_a_prompt_gets_one_start_token_and_no_end_token(tmp_path):
    from tokenizers.processors import TemplateProcessing

    _, tokenizer = random_model(tmp_path, "llama")
    marks = [(each, tokenizer.convert_tokens_to_ids(each)) for each in ("^", "<|end|>")]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("^ $A <|end|>", special_tokens=marks)
    tokenizer.save_pretrained(tmp_path)
    requests = [Request(prompt=each, max_tokens=1) for each in ("abc", "^abc")]
    assert [each.prompt_tokens for each in replies(f"hf:{tmp_path}", [requests])] == [4, 4]


def test_a_prompt_that_the_model_cannot_read_fails(tmp_path):
    random_model(tmp_path, "mpt", max_seq_len=64)
    with pytest.raises(ContextOverflow):
        replies(f"hf:{tmp_path}", [[Request(prompt="a" * 65)]])
    with pytest.raises(ValueError, match="prompt is empty"):
        replies(f"hf:{tmp_path}", [[Request(prompt="")]])


def test_separate_caches_together_keep_to_kv_tokens(tmp_path):
    random_model(tmp_path, "bloom")
    backend = open_model(f"hf:{tmp_path}", Path(), Settings(threads=1, context=64, kv_tokens=128))
    request = Request(prompt="a", constraint=("lark", "start: /[ab]{40}/"))
    writers = []

    async def ask():
        await backend.open(4)
        await asyncio.gather(*(backend.generate(request, lambda _, n=n: writers.append(n)) for n in range(4)))
        await backend.close()

    asyncio.run(ask())
    assert set(writers[:40]) == {0, 1}
    assert set(writers) == {0, 1, 2, 3}


def test_two_models_take_turns_and_one_may_close_meanwhile(tmp_path):
    model, tokenizer = random_model(tmp_path, "llama")
    first, second = (open_model(f"hf:{tmp_path}", Path(), Settings(threads=1, dtype="float32")) for _ in "12")
    request = Request(prompt="abc", max_tokens=8)

    async def ask():
        await asyncio.gather(first.open(2), second.open(2))
        endless = Request(prompt="a", constraint=("lark", "start: /[ab]{7000}/"), max_tokens=8000)
        unfinished = asyncio.create_task(first.generate(endless))
        replies = [await second.generate(request)]
        await first.close()
        with pytest.raises(RuntimeError, match="was closed"):
            await unfinished
        replies.append(await second.generate(request))
        await second.close()
        return {each.text.replace("\ufffd", "") for each in replies}

    assert asyncio.run(ask()) == {own_reply(model, tokenizer, request).replace("\ufffd", "")}


def test_a_constraint_holds(tmp_path):
    random_model(tmp_path, "llama")
    schema = {
        "type": "object",
        "properties": {"a": {"enum": [1, 2]}},
        "required": ["a"],
        "additionalProperties": False,
    }
    constraint = ("json_schema", schema | {"x-guidance": {"whitespace_flexible": False}})
    [reply] = replies(f"hf:{tmp_path}", [[Request(prompt="Go.", constraint=constraint)]])
    assert json.loads(reply.text) in ({"a": 1}, {"a": 2})


def test_what_cannot_run_is_refused_with_its_cure(tmp_path):
    with pytest.raises(UserError, match=r"has no config\.json"):
        replies(f"hf:{tmp_path}", [])
    random_model(tmp_path, "llama")
    with pytest.raises(UserError, match=r"GiB free\. Use a lower --set context=N"):
        replies(f"hf:{tmp_path}", [], kv_tokens=10**13)
    with pytest.raises(UserError, match="Unknown device 'gpu'"):
        replies(f"hf:{tmp_path}", [], device="gpu")
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="transformers cannot load"):
        replies(f"hf:{tmp_path}", [])


def test_a_second_copy_of_the_weights_takes_no_memory(tmp_path):
    random_model(tmp_path, "llama")
    size = 1 << 20
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    copy = len(header).to_bytes(8, "little") + header + bytes(size)
    (tmp_path / "consolidated.safetensors").write_bytes(copy)
    with mock.patch("psutil.virtual_memory", return_value=mock.Mock(available=size)):
        assert replies(f"hf:{tmp_path}", [[Request(prompt="a", max_tokens=1)]], context=64)


def test_a_missing_or_damaged_tokenizer_is_refused(tmp_path):
    random_model(tmp_path, "qwen3")
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(UserError, match="transformers cannot load"):
        replies(f"hf:{tmp_path}", [])
    for each in tmp_path.glob("tokenizer*"):
        each.unlink()
    with pytest.raises(UserError, match="files of its tokenizer are missing"):
        replies(f"hf:{tmp_path}", [])


def test_a_model_from_the_hub_calls_tools(store):
    flags = ["--limit", 2, "--set", "constrain=on", "--set", "max_steps=2", "--store", store.path]
    command("runners", "run", "tools", "--model", "hf:ibm-granite/granite-4.0-350m", *flags)
    assert rows(store, "select distinct model, backend from trajectories") == [("granite-4.0-350m", "torch")]
    assert rows(store, "select count(distinct trajectory_id) from tool_calls") == [(2,)]
