#!/bin/sh
printf '#define STB_IMAGE_IMPLEMENTATION\n#include "stb_image.h"\n' >implementation.c
sh rcabench/compile.sh "-I. -DSTBI_NO_STDIO -DSTBI_NO_SIMD -DSTBI_MAX_DIMENSIONS=1024" -lm \
  implementation.c
