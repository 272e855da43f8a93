"""Build the static page in web/dist, from npm's and PyPI's packages and whyloop's own source."""

import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent.absolute()
DIST = HERE / "dist"
FROM_NPM = {
    "pyodide": [
        "pyodide.mjs",
        "pyodide.asm.mjs",
        "pyodide.asm.wasm",
        "pyodide-lock.json",
        "python_stdlib.zip",
    ],
    "@wllama/wllama": ["esm/index.js", "esm/wasm/wllama.wasm", "LICENCE"],
}
# Those of the Pyodide in package.json.
FOR_PYODIDE = [
    "--platform",
    "pyemscripten_2026_0_wasm32",
    "--python-version",
    "3.14",
    "--only-binary",
    ":all:",
]


def install(folder: Path, *words: str) -> None:
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-compile",
        "--no-warn-conflicts",
        "--ignore-requires-python",
    ]
    subprocess.run([*pip, "--target", folder, *words], check=True)


def pack_python() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        install(
            folder, *FOR_PYODIDE, f"pydantic=={version('pydantic')}", f"jsonschema=={version('jsonschema')}"
        )
        # MarkupSafe has no wheel for WebAssembly, and works without its compiled part.
        pure_python = ["jinja2", "markupsafe", "lazy-loader"]
        install(folder, "--no-deps", *(f"{each}=={version(each)}" for each in pure_python))
        for compiled in (folder / "markupsafe").glob("*.so"):
            compiled.unlink()
        for package in ("schema", "traces", "runners"):
            shutil.copytree(
                HERE.parent / package,
                folder / "whyloop" / package,
                ignore=shutil.ignore_patterns("__pycache__"),
            )
        shutil.copy(HERE / "page" / "episode.py", folder)
        shutil.make_archive(str(DIST / "python"), "zip", folder)


def build() -> None:
    subprocess.run(
        ["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts"], cwd=HERE, check=True
    )
    shutil.rmtree(DIST, ignore_errors=True)
    shutil.copytree(HERE / "page", DIST, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    for package, files in FROM_NPM.items():
        (folder := DIST / Path(package).name).mkdir()
        for file in files:
            shutil.copy(HERE / "node_modules" / package / file, folder)
    pack_python()


if __name__ == "__main__":
    build()
    print(f"The page is in {DIST}. Serve it with: python web/serve.py")
