#!/bin/sh
sh rcabench/compile.sh -I. -lm adler32.c crc32.c inffast.c inflate.c inftrees.c zutil.c
