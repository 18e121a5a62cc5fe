#!/bin/sh
# Left out: the part of the library that is written in jq, which this version takes far longer
# to compile at every start than to run a filter; and jv_file.c, which the driver replaces.
echo '""' >src/builtin.inc
rm src/inject_errors.c src/jq_test.c src/jv_file.c src/main.c
sh rcabench/compile.sh "-I. -Isrc -D_GNU_SOURCE -DIEEE_8087 -DHAVE_ALLOCA_H -DHAVE_MEMMEM" -lm src/*.c
