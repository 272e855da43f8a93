"""Tiny GGUF models with random weights and a vocabulary of bytes, one for each layout of cache."""

WIDTH, HEADS, LAYERS, WINDOW = 32, 2, 2, 8

_ATTENTION = {f"attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
_HEAD_NORMS = {f"attn_{part}_norm": (WIDTH // HEADS,) for part in "qk"}
_FEED = {"ffn_norm": (WIDTH,)} | {f"ffn_{part}": (WIDTH, WIDTH) for part in ("gate", "up", "down")}
_AFTER = {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
_CONVOLUTION = {
    "shortconv.conv": (WIDTH, 3),
    "shortconv.in_proj": (3 * WIDTH, WIDTH),
    "shortconv.out_proj": (WIDTH, WIDTH),
}
_STATE_SPACE = {
    "ssm_in": (4 * WIDTH, WIDTH),
    "ssm_conv1d": (2 * WIDTH, 4),
    "ssm_conv1d.bias": (2 * WIDTH,),
    "ssm_x": (4 + 2 * 16, 2 * WIDTH),
    "ssm_dt": (2 * WIDTH, 4),
    "ssm_dt.bias": (2 * WIDTH,),
    "ssm_a": (2 * WIDTH, 16),
    "ssm_d": (2 * WIDTH,),
    "ssm_out": (WIDTH, 2 * WIDTH),
}
_STATE_SIZES = {"conv_kernel": 4, "inner_size": 2 * WIDTH, "state_size": 16, "time_step_rank": 4}

# An architecture, its own settings, and the tensors of each layer.
LAYOUTS = {
    "full": ("llama", {}, [_ATTENTION | _FEED] * LAYERS),
    "sliding": (
        "gemma3",
        {"attention.sliding_window": WINDOW},
        [_ATTENTION | _HEAD_NORMS | _FEED | _AFTER] * LAYERS,
    ),
    "recurrent": ("mamba", {f"ssm.{key}": n for key, n in _STATE_SIZES.items()}, [_STATE_SPACE] * LAYERS),
    "hybrid": (
        "lfm2",
        {"shortconv.l_cache": 3, "attention.head_count_kv": [0, HEADS]},
        [_CONVOLUTION | _FEED, _ATTENTION | _HEAD_NORMS | _FEED],
    ),
}


def random_model(path, layout="full", special_tokens=()):
    import gguf
    import numpy as np

    architecture, settings, layers = LAYOUTS[layout]
    writer, draw = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    sizes = {"context_length": 4096, "embedding_length": WIDTH, "feed_forward_length": WIDTH}
    sizes |= {"block_count": LAYERS, "attention.head_count": HEADS, "attention.head_count_kv": HEADS}
    for key, value in (sizes | settings).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)

    controls = ["<unk>", "<s>", "</s>", *special_tokens]
    tokens = [*controls, *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([kinds.CONTROL] * len(controls) + [kinds.BYTE] * 256 + [kinds.NORMAL])
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)

    last_norm = "token_embd_norm" if layout == "hybrid" else "output_norm"
    shapes = {"token_embd": (len(tokens), WIDTH), "output": (len(tokens), WIDTH), last_norm: (WIDTH,)}
    for number, layer in enumerate(layers):
        shapes |= {f"blk.{number}.{name}": shape for name, shape in ({"attn_norm": (WIDTH,)} | layer).items()}
    for name, shape in shapes.items():
        values = np.ones(shape) if "norm" in name else draw.normal(0, 0.25, shape)
        is_whole_name = name.endswith(("bias", "ssm_a", "ssm_d"))
        values = -abs(values) if name.endswith("ssm_a") else values
        writer.add_tensor(name if is_whole_name else f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
