#!/bin/sh
cat >config.h <<'END'
#include <stddef.h>
#define GIF_ALLOCATOR_DEFINED 1
#define Gif_Free free
#define HAVE_INT64_T 1
#define HAVE_INTTYPES_H 1
#define HAVE_MKSTEMP 1
#define HAVE_POW 1
#define HAVE_STRERROR 1
#define HAVE_STRTOUL 1
#define HAVE_SYS_STAT_H 1
#define HAVE_SYS_TYPES_H 1
#define HAVE_UINTPTR_T 1
#define HAVE_UNISTD_H 1
#define PATHNAME_SEPARATOR '/'
#define RANDOM random
#define SIZEOF_FLOAT __SIZEOF_FLOAT__
#define SIZEOF_UNSIGNED_INT __SIZEOF_INT__
#define SIZEOF_UNSIGNED_LONG __SIZEOF_LONG__
#define SIZEOF_VOID_P __SIZEOF_POINTER__
#define VERSION "1.93"
END
sh rcabench/compile.sh "-I. -Iinclude -DHAVE_CONFIG_H" -lm src/clp.c src/fmalloc.c src/giffunc.c \
  src/gifread.c src/gifsicle.c src/gifunopt.c src/gifwrite.c src/merge.c src/optimize.c \
  src/quantize.c src/support.c src/xform.c
