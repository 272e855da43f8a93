"""A model's own weights, on torch. The architecture and the tokenizer are those of transformers."""

import math
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llguidance
import psutil
import torch
import transformers
from llguidance.hf import from_tokenizer
from safetensors import safe_open

from ....schema.base import digest
from ....traces.cache import content_hash
from ....traces.errors import UserError
from ...syntax.chat_template import ChatTemplate
from ..base import Settings
from .backend import Local, slots_for
from .engine import Context
from .torch_cache import SeparateCaches, SharedCache, can_share

# Weights are packed for a batch of about this many tokens, and serve any other.
_TYPICAL_BATCH = 64
_GIB = 1 << 30
# By default the cache holds so many of the longest episodes, if that leaves half of the memory free.
_EPISODES_CACHED = 8


class Tokenizer:
    def __init__(self, folder: Path, config: Any) -> None:
        self.own: Any = transformers.AutoTokenizer.from_pretrained(folder)
        bare, whole = (self.own.encode("a", add_special_tokens=each) for each in (False, True))
        spelled = self.own.decode(bare, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if "a" not in spelled:  # transformers makes up an empty one.
            raise ValueError("the files of its tokenizer are missing")
        self._start = whole[: whole.index(bare[0])]
        text_config = config.get_text_config()
        self._width = text_config.vocab_size
        ends = [getattr(each, "eos_token_id", None) for each in (self.own, config, text_config)]
        if (folder / "generation_config.json").exists():
            ends.append(transformers.GenerationConfig.from_pretrained(folder).eos_token_id)
        tokens = (token for each in ends for token in (each if isinstance(each, list) else [each]))
        self._ends = [token for token in dict.fromkeys(tokens) if token is not None]

    def tokenize(self, text: str) -> list[int]:
        # A tokenizer that was saved for training would end the prompt with an end token.
        text = text.encode(errors="replace").decode()
        tokens = self.own.encode(text, add_special_tokens=False, verbose=False)
        # A chat template may write the start token itself.
        return tokens if tokens[: len(self._start)] == self._start else self._start + tokens

    def piece(self, token: int) -> bytes:
        return self.guidance.decode_bytes([token])

    def ends_text(self, token: int) -> bool:
        return token in self._ends

    @cached_property
    def guidance(self) -> llguidance.LLTokenizer:
        return from_tokenizer(self.own, max(self._width, len(self.own)), self._ends)


class Torch(Local):
    name = "torch"
    concurrency = 64

    def __init__(self, folder: Path, label: str, settings: Settings, template: str | None = None) -> None:
        super().__init__(label, settings)
        self._folder, self._files = folder, sorted(folder.glob("*.safetensors"))
        if not (self._files and (folder / "config.json").exists()):
            raise UserError(
                f"{label} has no config.json with .safetensors files beside it. Name another model."
            )
        transformers.logging.disable_progress_bar()
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self._config, self._tokenizer = config.get_text_config(), Tokenizer(folder, config)
            self._cached_per_token = sum(map(_cached_per_token, self._config.per_layer_config))
            # Some repositories hold a second copy, such as consolidated.safetensors, which is not loaded.
            loaded = [each for each in self._files if each.name.startswith("model")] or self._files
            self._n_parameters = sum(map(_n_parameters, loaded))
        except Exception as error:  # What a damaged file raises depends on the library that reads it.
            raise _unloadable(label, error) from None
        own = self._tokenizer.own
        source = template or (own.chat_template and own.get_chat_template(tools=[]))
        self._chat_template = (
            ChatTemplate(source, own.bos_token or "", own.eos_token or "") if source else None
        )
        self._special_tokens = {text: token for text, token in own.get_added_vocab().items() if text.strip()}
        lengths = (getattr(self._config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
        self._trained_length = next(filter(None, lengths), settings.context)
        self._device = _device(settings.device)
        self._dtype: torch.dtype = (
            getattr(torch, settings.dtype) if settings.dtype else _fast_type(self._device)
        )
        hashed = [*self._files, *sorted(folder.glob("*.json")), *folder.glob("*.jinja")]
        self.weights = digest([content_hash(each) for each in hashed])
        self.identity = {
            "weights": self.weights,
            "context": settings.context,
            "template": template,
            "dtype": settings.dtype,
        }
        self.environment = {
            **{package: version(package) for package in ("torch", "transformers", "llguidance")},
            "threads": str(self._threads),
            "device": str(self._device),
            "dtype": str(self._dtype).removeprefix("torch."),
        }

    def _load(self, concurrency: int) -> tuple[Tokenizer, Context]:
        weights = self._n_parameters * self._dtype.itemsize
        per_token = max(self._cached_per_token, 1) * self._dtype.itemsize
        tokens = self._cache_size(weights, per_token)
        torch.set_num_threads(self._threads)
        options = {"dtype": self._dtype, "trust_remote_code": False, "output_loading_info": True}
        try:
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(self._folder, **options)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            raise _unloadable(self.label, error) from None
        model, report = loaded
        if missing := sorted(report["missing_keys"]):  # transformers would draw them at random.
            raise UserError(f"{self.label} lacks weights, such as {missing[0]}. Get it again.")
        model = model.to(self._device)
        self._tokenizer.piece(0)  # This builds the table of pieces, so that no reply waits for it.
        # Packing copies the weights. Those that were converted as they loaded cannot be paged out for it.
        if self._device.type == "cpu" and weights + tokens * per_token <= _free_memory(self._device):
            _pack(model)
        if can_share(model, self._longest):
            slots = slots_for(concurrency, can_share=True)
            return self._tokenizer, SharedCache(model, tokens=tokens, sequences=slots, longest=self._longest)
        # Each may grow to the longest episode. They are decoded in turn, so more would be no faster.
        slots = min(slots_for(concurrency, can_share=False), tokens // self._longest)
        return self._tokenizer, SeparateCaches(model, sequences=slots)

    def _cache_size(self, weights: int, per_token: int) -> int:
        """Return the tokens that the cache gets. A model that does not fit with it is refused."""
        free = _free_memory(self._device)
        roomy = min(_EPISODES_CACHED * self._longest, (free - weights) // 2 // per_token)
        tokens = self._settings.kv_tokens or max(roomy, self._longest)
        cache = tokens * per_token
        if weights + cache > free:
            cures = ["a smaller model", "a quantised .gguf file"]
            if self._dtype == torch.float32:
                cures.insert(0, "--set dtype=bfloat16")
            if weights < free:
                cures.insert(0, "a lower --set context=N")
            raise UserError(
                f"{self.label} needs {weights / _GIB:.1f} GiB for its weights and {cache / _GIB:.1f} GiB for "
                f"its cache, and {self._device} has {free / _GIB:.1f} GiB free. Use {', or '.join(cures)}."
            )
        return tokens


def _unloadable(label: str, error: Exception) -> UserError:
    reason = str(error).strip().split("\n")[0].split(". ")[0]
    return UserError(f"transformers cannot load {label} as a language model: {reason}.")


def _cached_per_token(layer: Any) -> int:
    """Count the numbers in a token's keys and values, from the config of one layer."""
    if not (heads := getattr(layer, "num_attention_heads", 0)):
        return 0
    width = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    # In latent attention the two differ.
    widths = (getattr(layer, name, None) or width for name in ("qk_head_dim", "v_head_dim"))
    return (getattr(layer, "num_key_value_heads", None) or heads) * sum(widths)


def _n_parameters(path: Path) -> int:
    with safe_open(path, "pt") as file:
        names = file.keys()
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)


def _device(chosen: str | None) -> torch.device:
    found = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(chosen) if chosen else found
    except RuntimeError:
        raise UserError(f"Unknown device {chosen!r}. Write cpu, cuda, cuda:N or mps.") from None
    if device.type not in ("cpu", found.type):
        raise UserError(f"This machine's torch has no {device.type}. Leave out device, to use {found}.")
    return device


def _fast_type(device: torch.device) -> torch.dtype:
    """A processor that has to emulate bfloat16 is several times faster in float32."""
    if device.type == "cpu":
        abilities = torch.cpu.get_capabilities()
        is_native = any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
        return torch.bfloat16 if is_native and torch.backends.mkldnn.is_available() else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.bfloat16


def _free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return free
    return psutil.virtual_memory().available  # Apple's GPU shares it.


def _pack(model: torch.nn.Module) -> None:
    """oneDNN would otherwise lay a matrix out anew for each product."""
    if not torch.backends.mkldnn.is_available():
        return
    kernels = torch.ops.mkldnn
    types = [torch.float32, torch.bfloat16] if kernels._is_mkldnn_bf16_supported() else [torch.float32]
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype in types:
            packed = kernels._reorder_linear_weight(layer.weight.detach(), _TYPICAL_BATCH)
            layer.forward = partial(_product, packed, layer.bias)


def _product(packed: torch.Tensor, bias: torch.Tensor | None, input: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, packed, bias, "none", [], "")
