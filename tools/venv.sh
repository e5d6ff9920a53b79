# Sourced by the other scripts. Sets $venv, and $bin for its programs, which Windows keeps under another name.
venv=${VENV:-.venv}
case $OSTYPE in
    msys* | cygwin*) bin=$venv/Scripts ;;
    *) bin=$venv/bin ;;
esac
