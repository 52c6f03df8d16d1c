# Sourced by the other scripts: installs what is missing, and builds. Leaves the shell in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=${BERT_DIST_VENV:-${XDG_CACHE_HOME:-$HOME/.cache}/bert_dist/venv}
unset PYTHONDONTWRITEBYTECODE # or every test suite spends seconds on compiling PyTorch's modules

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "Not Debian or Ubuntu, so these have to be installed already: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
  install_packages build-essential ca-certificates cmake pkg-config openmpi-bin openssh-client libopenmpi-dev \
    libhwloc-dev libdnnl-dev libsimdjson-dev libutf8proc-dev libcurl4-openssl-dev libssl-dev libxxhash-dev zlib1g-dev \
    libzstd-dev
}

# Into an environment of the project's own, outside the checkout, since PyTorch is several gigabytes.
install_python_packages() {
  install_packages python3 python3-venv
  [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-compile "$@"
}

install_test_packages() {
  install_packages libcmocka-dev iproute2 procps zstd graphviz dpkg-dev file groff-base bindfs
  install_python_packages -r tests/requirements.txt
}

# build FOLDER [CMAKE OPTION...] [-- TARGET...]
build() {
  local folder=$1 options=()
  shift
  while (($#)) && [[ $1 != -- ]]; do options+=("$1") && shift; done
  cmake -S . -B "$folder" --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF "${options[@]}" >&2
  cmake --build "$folder" --parallel "$(nproc)" --target all "${@:2}" >&2
}
