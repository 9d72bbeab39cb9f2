#!/usr/bin/env bash
# bash run.sh REPORT [STAGE...]: the GPU check, from the folder that `make gpu-bundle` wrote. It needs no network and no
# build, and installs nothing outside that folder. PYTHON names the Python that has torch.
set -euo pipefail
report=$(realpath -m "${1:?name the report, and then any stages}")
cd "$(dirname "$0")"
python=${PYTHON:-python3}
test -d slimtensor || "$python" -m pip install --quiet --no-index --no-deps --no-compile --upgrade --target . wheels/*.whl
exec "$python" -m bench.gpu.check "$report" "${@:2}"
