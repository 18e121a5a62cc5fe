#!/bin/sh
cp scripts/pnglibconf.h.prebuilt pnglibconf.h
rm pngtest.c
sh rcabench/compile.sh -I. "-lz -lm" png*.c
