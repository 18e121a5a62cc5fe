#!/bin/sh
set --
for feature in C14N CATALOG DEBUG DOCB FTP HTML HTTP ICONV LZMA MODULES PATTERN PROGRAMS PYTHON READER \
  SCHEMAS SCHEMATRON TESTS THREADS WRITER XINCLUDE XPATH XPTR ZLIB; do
  set -- "$@" "-DLIBXML2_WITH_$feature=OFF"
done
# CMake only writes the configuration headers, and its tests need no sanitizer.
CFLAGS='' cmake -S . -B cfg "$@"
# With srand the hash tables are seeded from the clock, and runs would not repeat.
sed -i -e '/define HAVE_SRAND/d' -e '/define HAVE_PTHREAD_H/d' cfg/config.h
sh rcabench/compile.sh "-Icfg -Iinclude" -lm buf.c chvalid.c dict.c encoding.c entities.c error.c \
  globals.c hash.c list.c parser.c parserInternals.c SAX.c SAX2.c threads.c tree.c uri.c valid.c xmlIO.c \
  xmlmemory.c xmlregexp.c xmlsave.c xmlstring.c xmlunicode.c
