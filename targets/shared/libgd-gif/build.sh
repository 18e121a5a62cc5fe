#!/bin/sh
sh rcabench/compile.sh "-Isrc -DHAVE_STDINT_H" "-lm" \
  src/gd.c src/gd_color.c src/gd_gif_in.c src/gd_io.c src/gd_io_dp.c src/gd_io_file.c \
  src/gd_security.c src/gdhelpers.c src/gdtables.c
