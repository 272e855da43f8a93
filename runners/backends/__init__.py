"""Backends, and the model names that lead to them. Each is imported only when a study names it."""

from importlib import import_module
from typing import TYPE_CHECKING

from ...traces.errors import UserError
from .base import Backend, Settings

if TYPE_CHECKING:
    from ..study import Study

# How a model's name starts: the module whose `from_name` opens it, the name's form, and what it is.
BACKENDS = {
    "tiny": ("tiny", "tiny[:SEED][@STEPS]", "the graph study's policy, trained here in torch"),
    "": ("llama", "PATH.gguf", "local weights, through llama.cpp"),
    "hf": ("llama", "hf:REPO/FILE", "a GGUF file on the Hugging Face hub"),
    "openai": ("openai", "openai:MODEL@URL", "a server's chat completions"),
    "openai-text": ("openai", "openai-text:MODEL@URL", "a server's text completions"),
    "py": ("scripted", "py:MODULE:FACTORY", "your own Backend, or a function from request to reply"),
}


def open_model(model: str | Backend, study: "Study", settings: Settings) -> Backend:
    if isinstance(model, Backend):
        return model
    start = model.partition(":")[0].partition("@")[0]
    if start not in BACKENDS and model.lower().endswith(".gguf"):
        start = ""
    if start not in BACKENDS or not model:
        forms = ", ".join(form for _, form, _ in BACKENDS.values())
        raise UserError(f"Unknown model {model!r}. Write one of: {forms}.")
    return import_module(f".{BACKENDS[start][0]}", __package__).from_name(model, study, settings)
