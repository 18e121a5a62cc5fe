#!/usr/bin/env bash
# Starts each target's corpus in fuzz/corpus, from fuzz/seeds and from tests/programs.
set -euo pipefail
cd "$(dirname "$0")"
mkdir -p corpus/elf corpus/rewrite
cp -r seeds/*/ corpus/

number=0
while read -r digits; do
  number=$((number + 1))
  printf %b "$digits" >"corpus/rewrite/listed-$number"
done < <(sed '/^#/d; s/#.*//; s/ //g; s/../\\x&/g' seeds/functions.txt)

# Without the C library's start-up code and padding, most of a file's bytes are ones that we read.
build() {
  local compiler=$1 source=$2 name
  shift 2
  command -v "$compiler" >/dev/null || return 0
  name=$compiler-$source$(printf %s "$@")
  "$compiler" -g -fPIC -shared -nostdlib -Wl,-z,noseparate-code,-z,norelro "$@" \
    "../tests/programs/$source" -o "corpus/elf/$name"
  objcopy -O binary --only-section=.text "corpus/elf/$name" "corpus/rewrite/$name"
}
build cc lookup.c -O0
build cc lookup.c -O1 -gz
build cc names.c -O0 -gdwarf-4 -fdebug-types-section
build cc names.c -O2
build cc missing_slot.c -O2 -fsanitize=address
build cc target_table.c -O1 -fsanitize=undefined -fsanitize-coverage=trace-pc
build clang lifetimes.c -O1 -fsanitize=address
build clang names.c -O2
build clang product.c -O1 -fsanitize=memory,fuzzer-no-link
build g++ names.cpp -O1 -femit-struct-debug-baseonly
