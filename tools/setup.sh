# shellcheck shell=bash
# What ./dev installs. Each step looks at what is there, so a repeat run is quick, silent and
# needs no network.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/ranktape
venv=$PWD/.venv
venv_cuda12=$cache/venv-cu12
frameworks=$cache/frameworks/site-packages # by that name, ranktape knows it from the user's code

build_packages=(ca-certificates ccache cmake g++ libbenchmark-dev libcli11-dev
  libdw-dev libfmt-dev libgmock-dev libgtest-dev libhwy-dev librapidcheck-dev libsimdjson-dev
  libxxhash-dev libzstd-dev ninja-build nlohmann-json3-dev python3-venv zlib1g-dev)
# shellcheck disable=SC2034  # ./dev passes these to set_up
lint_packages=(clang-format clang-tidy git)
# shellcheck disable=SC2034
fuzz_packages=(clang libclang-rt-dev)
# Chromium is for the HTML page. Ubuntu has it only as a snap; the tests use any that is installed.
test_packages=(openmpi-bin)
# shellcheck disable=SC2034
if grep -qsx ID=debian /etc/os-release; then test_packages+=(chromium-headless-shell); fi

# Names are spelled as in their .dist-info folders.
venv_wheels=(torch==2.16.0 numpy==2.4.6 pytest==9.2.0 pytest_xdist==3.9.0 ruff==0.17.8 mypy==2.5.0
  auditwheel==6.8.2 patchelf==0.19.3.0 scikit_build_core==1.2.1)
# What the build needs of those: PyTorch's own choice of NCCL and the CUDA runtime.
nvidia_wheels=(nvidia_nccl_cu13==2.32.3 nvidia_cuda_runtime==13.2.86)
venv_cuda12_wheels=(torch==2.10.0 numpy==2.4.6)
cuda12_wheels=(nvidia_cuda_runtime_cu12==12.8.90)
cuda13_wheels=(nvidia_cuda_runtime==13.0.96 nvidia_cuda_nvcc==13.0.88 nvidia_cuda_crt==13.0.88
  nvidia_nvvm==13.0.88 nvidia_cuda_cccl==13.0.85)
# With what they import beyond PyTorch's own needs, so that they can lie over either PyTorch.
framework_wheels=(accelerate==1.16.0 lightning==2.6.6 transformers==5.27.1
  annotated_doc==0.0.7 annotated_types==0.8.0 anyio==4.16.0 click==8.5.1 h11==0.16.0
  httpcore2==2.18.2 httpx2==2.18.2 huggingface_hub==2.8.0 idna==3.22 kernels==0.19.3
  lightning_utilities==0.15.3 markdown_it_py==4.4.0 mdurl==0.1.2 packaging==26.4 psutil==7.2.2
  pydantic==2.14.4 pydantic_core==2.50.5 pygments==2.21.1 pyyaml==6.0.5 regex==2026.12.23
  rich==15.0.0 safetensors==0.8.0 shellingham==1.5.4 tokenizers==0.23.3 tomlkit==0.15.3
  torchmetrics==1.9.0 tqdm==4.70.2 truststore==0.10.5 typer==0.29.5 typing_inspection==0.4.5)

say() { printf '%s\n' "$@" >&2; }

die() {
  say "dev: $1"
  exit "${2:-1}"
}

# side_by_side FIRST SECOND [ARG...]: fails if either does. As a pipeline, Ctrl-C reaches both.
side_by_side() { "$1" >&2 | "${@:2}"; }

# ---- System packages ----

missing_packages() {
  command -v dpkg-query >/dev/null || return 0  # elsewhere, CMake names what it misses
  local package
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ ^installed ]] ||
      echo "$package"
  done
}

apt_as_root() {
  local sudo=()
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "there is no sudo; as root, run: apt-get $*"
    sudo=(sudo)
  fi
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get "$@"
}

print_packages_size() {
  LC_ALL=C apt-get install --print-uris -y --no-install-recommends "$@" |
    sed -En 's/^(Need to get|After this operation)/    &/p' >&2
}

# ---- Wheels ----

# has_wheels FOLDER PIN...
has_wheels() {
  local folder=$1 pin
  shift
  for pin; do [[ -f $folder/${pin/==/-}.dist-info/RECORD ]] || return 1; done
}

# venv_has_wheels VENV PIN...
venv_has_wheels() {
  local folders=("$1"/lib/python3*/site-packages)
  [[ -x $1/bin/python ]] && has_wheels "${folders[0]}" "${@:2}"
}

# cmake/Nvidia.cmake looks in the same places.
has_toolkit() {
  local toolkits toolkit nvcc
  if [[ -v RANKTAPE_TOOLKITS ]]; then
    IFS=: read -ra toolkits <<<"$RANKTAPE_TOOLKITS"
  else
    toolkits=(${CUDA_HOME:+"$CUDA_HOME"} /usr/local/cuda)
    if nvcc=$(command -v nvcc); then toolkits+=("$(dirname "$(realpath "$nvcc")")/.."); fi
  fi
  for toolkit in "${toolkits[@]}"; do
    [[ -x $toolkit/bin/nvcc ]] &&
      grep -Eqs '^#define +CUDART_VERSION +13[0-9]{3}' "$toolkit/include/cuda_runtime_api.h" &&
      return 0
  done
  return 1
}

create_venv() {
  local python
  [[ -x $1/bin/python && -x $1/bin/pip ]] && return 0
  for python in python3 python3.14 python3.13 python3.12 python3.11; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11, 1))' 2>/dev/null; then
      "$python" -m venv --clear "$1"
      return
    fi
  done
  say "PyTorch needs Python 3.11 or later. Fetching uv and Python 3.12 into $cache (about 60 MB)."
  python3 -m venv "$cache/uv"
  "$cache/uv/bin/pip" install --quiet uv
  UV_PYTHON_INSTALL_DIR=$cache/python "$cache/uv/bin/uv" venv --clear --seed --python 3.12 "$1"
}

# install_wheels VENV [--target=FOLDER] PIN...
# Downloads are kept in a folder of ours, since pip's own cache keeps nothing from some mirrors.
install_wheels() {
  local pip=("$1/bin/python" -m pip --disable-pip-version-check) options=()
  shift
  if [[ $1 == --target=* ]]; then
    rm -rf "${1#--target=}"
    options=("$1" --no-deps)
    shift
  fi
  local install=(install --quiet --no-index --find-links "$cache/wheels" "${options[@]}" "$@")
  mkdir -p "$cache/wheels"
  if ! "${pip[@]}" "${install[@]}" --dry-run 2>/dev/null; then
    "${pip[@]}" download --only-binary :all: --dest "$cache/wheels" "${options[@]:1}" "$@" |
      { grep --line-buffered -E '^ *Downloading' || true; } >&2
  fi
  "${pip[@]}" "${install[@]}"
}

# ---- All of it ----

# set_up_for_build [MORE_SYSTEM_PACKAGES...]: announces everything, and leaves the long download of
# finish_set_up for the caller to run beside the build.
set_up_for_build() {
  local packages plan=() needs_venv='' needs_cuda12='' needs_cuda13=''
  mapfile -t packages < <(missing_packages "${build_packages[@]}" "$@")
  if ! venv_has_wheels "$venv" "${venv_wheels[@]}"; then
    needs_venv=1
    plan+=("  in .venv, with CUDA's libraries (3 GB to download, 6 GB on disk): ${venv_wheels[*]}")
  fi
  if [[ ! -x $venv/bin/python ]] || ! has_wheels "$venv/cuda12" "${cuda12_wheels[@]}"; then
    needs_cuda12=1
    plan+=("  in .venv/cuda12, for its headers (1 MB to download, 5 MB on disk): ${cuda12_wheels[*]}")
  fi
  if ! has_toolkit &&
    { [[ ! -x $venv/bin/python ]] || ! has_wheels "$venv/cuda13" "${cuda13_wheels[@]}"; }; then
    needs_cuda13=1
    plan+=("  in .venv/cuda13, as there is no CUDA 13 toolkit (110 MB to download, 270 MB on disk):"
      "    ${cuda13_wheels[*]}")
  fi
  ((${#packages[@]} + ${#plan[@]} > 0)) || return 0

  say "About to install (wheels are kept in $cache/wheels, and downloaded once):" "${plan[@]}"
  if ((${#packages[@]} > 0)); then
    say "  with apt-get: ${packages[*]}"
    apt_as_root update -qq
    print_packages_size "${packages[@]}"
    apt_as_root install -qq -y --no-install-recommends "${packages[@]}" >/dev/null
  fi
  create_venv "$venv"
  [[ -z $needs_venv ]] || install_wheels "$venv" "${nvidia_wheels[@]}"
  [[ -z $needs_cuda12 ]] || install_wheels "$venv" --target="$venv/cuda12" "${cuda12_wheels[@]}"
  [[ -z $needs_cuda13 ]] || install_wheels "$venv" --target="$venv/cuda13" "${cuda13_wheels[@]}"
}

finish_set_up() {
  venv_has_wheels "$venv" "${venv_wheels[@]}" || install_wheels "$venv" "${venv_wheels[@]}"
}

# set_up [MORE_SYSTEM_PACKAGES...]
set_up() {
  set_up_for_build "$@"
  finish_set_up
}

set_up_cuda12() {
  venv_has_wheels "$venv_cuda12" "${venv_cuda12_wheels[@]}" && return 0
  say "About to install in $venv_cuda12 (4 GB to download, 7 GB on disk): ${venv_cuda12_wheels[*]}"
  create_venv "$venv_cuda12"
  install_wheels "$venv_cuda12" "${venv_cuda12_wheels[@]}"
}

set_up_frameworks() {
  has_wheels "$frameworks" "${framework_wheels[@]}" && return 0
  say "About to install in $frameworks (40 MB to download, 250 MB on disk): ${framework_wheels[*]:0:3}"
  install_wheels "$venv" --target="$frameworks" "${framework_wheels[@]}"
}
