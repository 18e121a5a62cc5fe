#!/bin/sh
# Without decryption, no archive can make the program ask for a password.
sh rcabench/compile.sh "-I. -DUNIX -DLARGE_FILE_SUPPORT -DNO_CRYPT -DNO_LCHMOD" "" \
  crc32.c envargs.c explode.c extract.c fileio.c globals.c inflate.c list.c match.c process.c \
  ttyio.c unix/unix.c unshrink.c unzip.c zipinfo.c
