#!/bin/sh
sh rcabench/compile.sh "-Isrc -DENABLE_GD_FORMATS=1 -DHAVE_LIBZ -DHAVE_STDINT_H" "-lz -lm" \
  src/gd.c src/gd_color.c src/gd_gd.c src/gd_gd2.c src/gd_io.c src/gd_io_dp.c src/gd_io_file.c \
  src/gd_security.c src/gdhelpers.c src/gdtables.c
