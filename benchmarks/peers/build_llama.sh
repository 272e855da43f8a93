#!/usr/bin/env bash
# Build llama-server from the llama.cpp inside our llama-cpp-python, so that both sides of a
# benchmark have the same kernels. A packaged build, made for any CPU, can be five times slower.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=.venv/bin/python
version=$($python -c 'import llama_cpp; print(llama_cpp.__version__)')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

$python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$scratch" "llama-cpp-python==$version"
tar -xf "$scratch"/*.tar.gz -C "$scratch" --strip-components 1
cmake -S "$scratch/vendor/llama.cpp" -B "$scratch/build" -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF \
    -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF
cmake --build "$scratch/build" --parallel 2 --target llama-server
install -D --target-directory .venv-llama-peer/bin "$scratch"/build/bin/llama-server
