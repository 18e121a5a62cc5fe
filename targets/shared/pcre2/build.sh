#!/bin/sh
cp config.h.generic config.h
cp pcre2.h.generic pcre2.h
cp pcre2_chartables.c.dist pcre2_chartables.c
# The first are test programs. The others are included by pcre2_jit_compile.c.
rm pcre2_fuzzsupport.c pcre2_jit_test.c pcre2_printint.c
mkdir parts
mv pcre2_jit_match.c pcre2_jit_misc.c parts
sh rcabench/compile.sh "-I. -Iparts -DHAVE_CONFIG_H -DHAVE_STDINT_H -DHAVE_INTTYPES_H -DHAVE_MEMMOVE
  -DSUPPORT_UNICODE -DPCRE2_CODE_UNIT_WIDTH=8" "" pcre2_*.c
