"""GGUF weights, through llama.cpp's batch API."""

from pathlib import Path

from ....traces.errors import UserError, require
from ...files import hub_file, locate, read_text
from ..base import Backend, Settings

MODELS = {
    "PATH.gguf": "local weights, through llama.cpp",
    "hf:REPO/FILE": "a GGUF file on the Hugging Face hub",
}


def from_name(name: str, folder: Path, settings: Settings) -> Backend:
    if name.startswith("hf:"):
        parts = name.removeprefix("hf:").split("/", 2)
        if len(parts) < 3:
            raise UserError(f"Unknown model {name!r}. Write hf:OWNER/REPO/FILE.gguf.")
        path = hub_file(
            "/".join(parts[:2]), parts[2], otherwise="Check its name, or give the path of a .gguf file."
        )
    elif not (path := locate(folder, name)).is_file():
        raise UserError(
            f"There is no model file {path}. Check its path, or get a small one with: make models"
        )
    for module in ("llama_cpp", "llguidance"):
        require(module, extra="llama", purpose="A GGUF model")
    from .backend import Llama

    template = settings.chat_template and read_text(folder, settings.chat_template, "chat_template")
    return Llama(path, settings, template)
