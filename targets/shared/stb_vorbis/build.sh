#!/bin/sh
sh rcabench/compile.sh "-I. -DSTB_VORBIS_NO_STDIO" -lm stb_vorbis.c
