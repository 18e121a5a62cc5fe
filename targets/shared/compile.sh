#!/bin/sh
# Usage: compile.sh FLAGS LIBRARIES FILE...
# Compiles the files side by side and links them as ./program, with rcabench/driver.c if it exists.
# shellcheck disable=SC2086 # Compilers and flags are lists of words.
set -eu
flags=$1 libraries=$2
shift 2

# Old code must go on building as compilers turn warnings into errors and change their defaults.
old_c="-std=gnu11 -fcommon -w -Wno-error=implicit-function-declaration -Wno-error=implicit-int
  -Wno-error=int-conversion -Wno-error=incompatible-pointer-types"
case $1 in
  *.c) compiler="$CC $CFLAGS" dialect=$old_c driver=rcabench/driver.c ;;
  *) compiler="$CXX $CXXFLAGS" dialect="-std=gnu++14 -w" driver=rcabench/driver.cpp ;;
esac

printf '%s\n' "$@" | xargs -P "$JOBS" -I{} $compiler $dialect $flags -c {} -o {}.o
objects=$(printf '%s.o ' "$@")
if [ -f $driver ]; then
  # Warnings are errors in our own code, but not in the library's headers.
  quiet_headers=$(echo " $flags" | sed 's/ -I/ -isystem /g')
  $compiler -Wall -Wextra -Werror $quiet_headers -c $driver -o $driver.o
  objects="$objects $driver.o"
fi
$compiler $LDFLAGS $objects $libraries -o program
rm $objects
