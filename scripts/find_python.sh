#!/bin/sh
# Print the path of a Python of one version, from the PATH or from pyenv.
#
#     scripts/find_python.sh 3.14 [CANDIDATE...]
version=$1
shift
[ $# -gt 0 ] || set -- "python$version" python3 python "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python
for candidate; do
    "$candidate" -c "import sys; assert sys.version.startswith('$version.'); print(sys.executable)" 2> /dev/null && exit
done
echo "This needs Python $version. Install it, for example with \`pyenv install $version\`," \
    "\`uv python install $version\` or \`conda create --name py python=$version\`, and put it on the PATH." >&2
exit 1
