#!/bin/sh
sh rcabench/compile.sh "-Imspack -DHAVE_INTTYPES_H=1 -DSIZEOF_OFF_T=8" "" \
  mspack/cabd.c mspack/chmd.c mspack/lzxd.c mspack/mszipd.c mspack/qtmd.c mspack/system.c
