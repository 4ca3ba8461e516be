#!/bin/bash
# Runs the tests with the Windows builds of Python and of every dependency, under Wine.
# Usage: scripts/test_windows.sh FOLDER [arguments for pytest]. The environment is made in FOLDER once, and kept.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p "$1"
folder=$(realpath "$1")
shift
python=$folder/python

need() {
    command -v "$1" > /dev/null || { echo "$1 is missing. Install $2." >&2; exit 2; }
}
need wine "Debian's packages wine and wine64"
need x86_64-w64-mingw32-ld "Debian's package binutils-mingw-w64-x86-64"
need micromamba "micromamba"
need uv "uv, for example with pip"

export WINEPREFIX=$folder/wine WINEDEBUG=-all LC_ALL=C.UTF-8
# Wine needs neither Mono nor Gecko here. Its own C runtime lacks functions that NumPy calls, so Python's is used.
# Its desktop and its debugger would start in the middle of a test, and keep that test's pipes open.
export WINEDLLOVERRIDES='mscoree,mshtml=;ucrtbase=n,b;explorer.exe,winedbg.exe='
export WINEPATH="Z:$python;Z:$python/Library/bin;Z:$python/Scripts"
unset PYTHONPATH
unset PYTHONDONTWRITEBYTECODE # the tests start hundreds of processes

# Python cannot start under Wine if a standard stream is redirected to a file, so all three are pipes.
windows_python() {
    true | wine "$python/python.exe" "$@" 2>&1 | cat
}

if [ ! -e "$python/python.exe" ]; then
    micromamba create --yes --quiet --prefix "$python" --platform win-64 --override-channels --channel conda-forge python=3.11
fi

if [ ! -e "$folder/wine-ready" ]; then
    wine wineboot --init
    wine winecfg -v win10
    # Extensions that are written in Rust, such as pydantic's, need one function of a library that Wine 8 lacks.
    printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$folder/bcryptprimitives.def"
    x86_64-w64-mingw32-ld --shared --entry 0 -o "$python/bcryptprimitives.dll" "$folder/bcryptprimitives.def"
    # Windows' clock advances 64 times a second. Dask waits until the clock repeats a value, which Wine's never does.
    echo 'import time; time.time = lambda exact=time.time: int(exact() * 64) / 64' > "$python/Lib/site-packages/coarse_clock.pth"
    touch "$folder/wine-ready"
fi

if [ pyproject.toml -nt "$folder/installed" ]; then
    uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$python/Lib/site-packages" --requirements pyproject.toml --extra dev pip editables
    # Windows' own pip installs the project, so that it writes ocupipe.exe and Windows paths.
    windows_python -m pip install --quiet --no-index --no-deps --no-build-isolation --editable .
    touch "$folder/installed"
fi

windows_python -m pytest "$@"
