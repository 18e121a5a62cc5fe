#!/bin/sh
# The encoder as shipped, without assembly code and the formats older than version 4.
rm src/unpack3*.c cli/wv*.c cli/win32*.c cli/*_write.c
cat >config.h <<'END'
#define ENABLE_DSD 1
#define HAVE_FSEEKO 1
#define PACKAGE_VERSION "5.6.0"
#define VERSION_OS "Linux"
END
sh rcabench/compile.sh "-Iinclude -include config.h" -lm src/*.c cli/*.c
