#!/usr/bin/env bash
# Runs what `./dev pack` gathered. It needs no toolchain: only the drivers, and for the Python
# tests and the benchmarks Python 3.11 with NumPy and pytest. Peers that are installed are timed.
# The viewer's tests are left out, and those of films need ffmpeg.
set -euo pipefail
cd "$(dirname "$0")"
export GPULOOM_PACK=$PWD PYTHONPATH=$PWD/site${PYTHONPATH:+:$PYTHONPATH}
[[ -d site ]] || python3 -m zipfile -e wheel/*.whl site

case ${1:-} in
test)
    status=0
    for device in ${2:-opencl:gpu cuda:gpu}; do
        echo "== $device"
        for program in rust-tests/*; do GPULOOM_DEVICE=$device "$program" --quiet --skip window:: || status=1; done
        GPULOOM_DEVICE=$device python3 -m pytest -q tests || status=1
    done
    exit $status
    ;;
bench) python3 bench/run.py --rust bin/speed "${@:2}" ;;
conformance) python3 scripts/conformance.py "${@:2}" ;;
*) echo "usage: ./run test [DEVICE] | ./run bench [ROW] | ./run conformance PIGLIT [PART]" >&2 && exit 2 ;;
esac
