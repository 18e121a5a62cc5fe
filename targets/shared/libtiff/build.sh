#!/bin/sh
# CMake only writes the configuration headers, and its tests need no sanitizer.
CFLAGS='' CXXFLAGS='' cmake -S . -B cfg -DCMAKE_REQUIRE_FIND_PACKAGE_JPEG=ON -Dzlib=OFF -Dlzma=OFF \
  -Dzstd=OFF -Dwebp=OFF -Djbig=OFF -Dlerc=OFF -Dlibdeflate=OFF -Dpixarlog=OFF -Djpeg12=OFF -Dcxx=OFF \
  -DBUILD_SHARED_LIBS=OFF -Dtiff-tests=OFF -Dtiff-docs=OFF -Dtiff-contrib=OFF
rm libtiff/tif_win32.c
sh rcabench/compile.sh "-Ilibtiff -Icfg/libtiff -Iport -Icfg/port" "-ljpeg -lm" \
  libtiff/tif_*.c tools/tiff2pdf.c
