#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu, and touches nothing when all is there.
#   build  the compiler, the libraries and what builds the Python package, and CUDA from pip
#          if there is an NVIDIA driver but no toolkit, and onnxruntime's headers if there is a conda
#   test   the same, plus GoogleTest, the linters, a browser, Triton's server and the Python packages of the tests
#   sanitizers  clang with its sanitizers, libFuzzer and OpenMP
#   cuda   CUDA's headers and libraries from pip, into .venv
#   bench  PyTorch and the exporters, into .venv
#   exporters BUILD  the same for the workload tests, into BUILD/exporters
#   tensorflow BUILD  TensorFlow and tf2onnx, into BUILD/tensorflow
#   ray BUILD  Ray, into BUILD/ray
set -euo pipefail
cd "$(dirname "$0")/.."

readonly BUILD_PACKAGES=(g++ cmake ninja-build libfmt-dev libcli11-dev nlohmann-json3-dev libxxhash-dev
  libzip-dev libprotozero-dev libdnnl-dev libhwy-dev libkissfft-dev libturbojpeg0-dev libpng-dev libexif-dev)

as_root() {
  if [[ $EUID -eq 0 ]]; then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "setup: there is no sudo here; run this as root, then try again: $*" >&2
    return 1
  fi
}

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "setup: there is no apt here, so the equivalents of these must be installed already: $*" >&2
    return
  fi
  local missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  echo "setup: installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# A copy of the list inside .venv records what was installed.
install_requirements() {
  local wanted=requirements/$1.txt installed=.venv/requirements-$1.txt
  cmp -s "$wanted" "$installed" && return
  if [[ ! -x .venv/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv .venv
  fi
  echo "setup: installing $wanted into .venv"
  .venv/bin/pip install --quiet --disable-pip-version-check "${@:2}" --requirement "$wanted" || return
  cp "$wanted" "$installed"
}

# PyTorch brings CUDA libraries of its own, which in .venv would change what the build finds. uv installs
# these gigabytes several times faster than pip, and exporting needs no Triton.
install_environment() {
  local folder=$1 wanted=requirements/$2.txt
  cmp -s "$wanted" "$folder/requirements.txt" && return
  install_requirements test
  echo "setup: installing $wanted into $folder"
  .venv/bin/python -m venv --without-pip "$folder"
  echo triton | .venv/bin/uv pip install --quiet --no-cache --python "$folder/bin/python" --excludes - \
    --requirements "$wanted"
  cp "$wanted" "$folder/requirements.txt"
}

has_nvidia_driver() {
  [[ -e /proc/driver/nvidia/version ]] || nvidia-smi --list-gpus >/dev/null 2>&1
}

has_cuda_header() {
  for folder in "${CUDA_HOME:-}/include" "${CUDA_PATH:-}/include" /usr/local/cuda/include /usr/include \
    "/usr/include/$(uname -m)-linux-gnu"; do
    [[ -e $folder/$1 ]] && return
  done
  return 1
}

install_cuda_if_needed() {
  has_nvidia_driver || return 0
  has_cuda_header nvrtc.h && has_cuda_header cublasLt.h && has_cuda_header cudnn.h && return
  install_requirements cuda
}

install_python_tools() {
  python3 -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' \
    2>/dev/null || install_packages python3-dev || return
  install_requirements build
}

# Only conda-forge packages the headers that the provider for onnxruntime needs.
install_onnxruntime_headers() {
  [[ -d .venv/onnxruntime-cpp/include ]] && return
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return
  echo "setup: installing onnxruntime-cpp into .venv"
  "$conda" create --quiet --yes --prefix "$PWD/.venv/onnxruntime-cpp" --override-channels --channel conda-forge \
    --no-deps 'onnxruntime-cpp=1.24.2=*cpu' >/dev/null
}

install_optional_parts() {
  install_cuda_if_needed
  install_onnxruntime_headers || echo "setup: going on without the provider for onnxruntime, which needs conda" >&2
}

# Releases of clang-format disagree, and the sources follow 14.
install_formatter() {
  command -v clang-format-14 >/dev/null || install_packages clang-format-14 || install_packages clang-format
}

case ${1:-} in
  build)
    install_packages "${BUILD_PACKAGES[@]}"
    install_python_tools || echo "setup: going on without the Python package" >&2
    install_optional_parts
    ;;
  test)
    install_packages "${BUILD_PACKAGES[@]}" libgtest-dev clang-tidy pkg-config
    install_python_tools
    install_formatter
    install_optional_parts
    install_packages chromium || echo "setup: going on without a browser, which one test needs" >&2
    install_requirements test
    install_requirements triton --no-deps
    ;;
  sanitizers) install_packages clang libclang-rt-dev libomp-dev llvm ;;
  cuda | bench) install_requirements "$1" ;;
  exporters) install_environment "${2:-build}/exporters" bench ;;
  tensorflow | ray) install_environment "${2:-build}/$1" "$1" ;;
  *)
    echo "usage: $0 build|test|sanitizers|cuda|bench|exporters|tensorflow|ray [BUILD]" >&2
    exit 2
    ;;
esac
