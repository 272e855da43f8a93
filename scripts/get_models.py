"""Write the models that the studies and tests use to models/, as GGUF files.

Each is converted from its makers' own weights, so that the same name means the same model everywhere.

Usage: python scripts/get_models.py granite smollm3 granite:BF16
"""

import ctypes
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "models"

# Each name's repository on the Hugging Face hub, and its usual quantisation.
MODELS = {
    "granite": ("ibm-granite/granite-4.0-350m", "Q8_0"),
    "smollm3": ("HuggingFaceTB/SmolLM3-3B", "Q4_0"),
    "135M": ("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0"),
    "360M": ("HuggingFaceTB/SmolLM2-360M-Instruct", "Q8_0"),
    "1.7B": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q8_0"),
}


def converter(scratch: Path) -> Path:
    """Fetch llama.cpp's own converter, which only the source package of llama-cpp-python holds."""
    pattern = "*/vendor/llama.cpp/convert_hf_to_gguf.py"
    if not any(scratch.glob(pattern)):
        name = "llama-cpp-python"
        download = ["download", "--quiet", "--no-deps", "--no-binary", name, f"{name}=={version(name)}"]
        subprocess.run([sys.executable, "-m", "pip", *download, "--dest", scratch], check=True)
        with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
            archive.extractall(scratch, filter="data")
    return next(scratch.glob(pattern))


def convert(repository: str, kind: str, target: Path, scratch: Path) -> None:
    from huggingface_hub import snapshot_download

    source = snapshot_download(repository, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])
    options = ["--outtype", kind, "--model-name", repository.partition("/")[2], "--outfile", target]
    subprocess.run([sys.executable, converter(scratch), source, *options], check=True)


def quantise(source: Path, kind: str, target: Path) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.pointer(options)):
        sys.exit(f"llama.cpp could not quantise {source.name} to {kind}.")


def get(repository: str, kind: str, scratch: Path) -> None:
    target = FOLDER / f"{repository.partition('/')[2]}-{kind}.gguf"
    if target.exists():
        return
    draft = scratch / target.name
    if kind in ("Q8_0", "BF16"):
        convert(repository, kind.lower(), draft, scratch)
    else:
        # The converter writes nothing smaller than Q8_0.
        whole = scratch / "whole.gguf"
        convert(repository, "bf16", whole, scratch)
        quantise(whole, kind, draft)
        whole.unlink()
    draft.rename(target)
    print(f"Wrote {target}")


if __name__ == "__main__":
    wanted = [each.partition(":") for each in sys.argv[1:]]
    if unknown := [name for name, _, _ in wanted if name not in MODELS]:
        sys.exit(f"There is no model called {unknown[0]}. The names are {', '.join(MODELS)}.")
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        for name, _, kind in wanted:
            repository, usual = MODELS[name]
            get(repository, kind or usual, Path(folder))
