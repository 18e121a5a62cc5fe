#!/bin/sh
# Builds $program with CMake, autoconf or make, whichever the source has and works first.
# shellcheck disable=SC2016,SC2154 # rcabench sets $program, and the scripts expand their own variables.
root=$PWD
name=${program##*/}

# Old code must go on building as compilers turn warnings into errors and change their defaults.
old_c="-w -fcommon -Wno-error=implicit-function-declaration -Wno-error=implicit-int
  -Wno-error=int-conversion -Wno-error=incompatible-pointer-types"

# Projects set their own compiler and flags, so every compiler becomes a script that ends with ours.
export RCABENCH_PATH="$PATH" RCABENCH_CC="$CC" RCABENCH_CXX="$CXX"
export RCABENCH_CC_FLAGS="$CFLAGS $LDFLAGS $old_c"
export RCABENCH_CXX_FLAGS="$CXXFLAGS $LDFLAGS -w -fpermissive"
mkdir rcabench/bin
for pair in cc:CC gcc:CC clang:CC c++:CXX g++:CXX clang++:CXX; do
  script=rcabench/bin/${pair%:*}
  printf '%s\n' '#!/bin/sh' \
    'for word; do shift; [ "$word" = -s ] || set -- "$@" "$word"; done # -s would strip.' \
    "PATH=\$RCABENCH_PATH exec \$RCABENCH_${pair#*:} \"\$@\" \$RCABENCH_${pair#*:}_FLAGS" >"$script"
  chmod +x "$script"
done
export PATH="$root/rcabench/bin:$PATH" CC=cc CXX=c++
unset CFLAGS CXXFLAGS LDFLAGS

# Succeeds if the program is there. One that was made in another folder is linked to its place.
is_built() {
  [ -f "$program" ] && return
  made=$(find . -type f -name "$name" -perm -u+x -newer rcabench/bin -exec sh -c \
    'head -c 4 "$1" | grep -q ELF' sh {} ';' -print | sort | head -n 1)
  [ -n "$made" ] && mkdir -p "$(dirname "$program")" && ln "$made" "$program"
}

# Runs make in a folder. It may fail on parts that the program does not need, or only in parallel.
run_make() {
  make -C "$1" -k -j "$JOBS" || true
  is_built || { make -C "$1" -k || true; is_built; } || { make -C "$1" "$name" && is_built; }
}

if [ -f CMakeLists.txt ] && cmake -S . -B rcabench/build -G 'Unix Makefiles' \
  -DCMAKE_BUILD_TYPE=Debug -DBUILD_SHARED_LIBS=OFF -DCMAKE_POLICY_VERSION_MINIMUM=3.5; then
  make -C rcabench/build -j "$JOBS" "$name" || make -C rcabench/build -k -j "$JOBS" || true
  is_built && exit
fi
if [ ! -f configure ] && { [ -f configure.ac ] || [ -f configure.in ]; }; then
  autoreconf --force --install || NOCONFIGURE=1 sh autogen.sh || true
fi
if [ -f configure ]; then
  chmod +x configure
  ./configure --disable-shared --disable-dependency-tracking || ./configure || true
fi
for folder in . src; do
  if [ -f $folder/Makefile ] || [ -f $folder/makefile ] || [ -f $folder/GNUmakefile ]; then
    run_make $folder && exit
  fi
done
echo "CMake, autoconf and make did not make $program. Check that name, or give --build." >&2
exit 1
