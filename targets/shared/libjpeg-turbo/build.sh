#!/bin/sh
# CMake only writes the configuration headers, and its tests need no sanitizer.
CFLAGS='' cmake -S . -B cfg -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DWITH_SIMD=OFF -DWITH_TURBOJPEG=OFF \
  -DWITH_ARITH_ENC=OFF -DENABLE_SHARED=OFF
sh rcabench/compile.sh "-I. -Icfg -DBMP_SUPPORTED -DGIF_SUPPORTED -DPPM_SUPPORTED -DTARGA_SUPPORTED" -lm \
  djpeg.c cdjpeg.c rdcolmap.c wrbmp.c wrgif.c wrppm.c wrtarga.c jaricom.c jcomapi.c jdapimin.c \
  jdapistd.c jdarith.c jdatasrc.c jdcoefct.c jdcolor.c jddctmgr.c jdhuff.c jdicc.c jdinput.c \
  jdmainct.c jdmarker.c jdmaster.c jdmerge.c jdphuff.c jdpostct.c jdsample.c jerror.c jidct*.c \
  jmemmgr.c jmemnobs.c jquant1.c jquant2.c jsimd_none.c jutils.c
