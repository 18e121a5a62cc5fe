#!/bin/sh
# Only readelf is built. Its five configure scripts would take longer than compiling it, so the
# few answers that it needs are written here.
rm -rf gas gold gprof gprofng ld opcodes binutils/testsuite ./*/po
mkdir cfg
for have in ALLOCA_H FCNTL_H INTTYPES_H LIMITS_H LOCALE_H STDINT_H STDLIB_H STRING_H SYS_STAT_H \
  SYS_TYPES_H UNISTD_H WCHAR_H MBSTATE_T BYTESWAP_H DECL_BSWAP_16 DECL_BSWAP_32 DECL_BSWAP_64 \
  DECL_ASPRINTF DECL_BASENAME \
  DECL_ENVIRON DECL_GETOPT DECL_STPCPY DECL_STRNLEN DECL_VASPRINTF REALPATH; do
  echo "#define HAVE_$have 1"
done >cfg/config.h
cat >>cfg/config.h <<END
#define PACKAGE "binutils"
#define LOCALEDIR ""
#define DEFAULT_FOR_FOLLOW_LINKS 0
#define SIZEOF_LONG 8
#define SIZEOF_LONG_LONG 8
END
cat >cfg/bfdver.h <<END
#define BFD_VERSION_STRING "2.40"
#define REPORT_BUGS_TO ""
END
sed -e 's/@supports_plugins@/0/' -e 's/@wordsize@/64/' -e 's/@bfd_default_target_size@/64/' \
  -e 's/@bfd_file_ptr@/int64_t/' -e 's/@bfd_ufile_ptr@/uint64_t/' bfd/bfd-in2.h >cfg/bfd.h

set --
for name in argv concat cp-demangle cplus-dem crc32 d-demangle dwarfnames filename_cmp lbasename \
  lrealpath rust-demangle safe-ctype xexit xmalloc xstrdup xstrerror; do
  set -- "$@" "libiberty/$name.c"
done
sh rcabench/compile.sh "-DHAVE_CONFIG_H -D_GNU_SOURCE -Icfg -Iinclude -Ibfd -Izlib -Ilibctf" "" \
  binutils/readelf.c binutils/dwarf.c binutils/demanguse.c binutils/elfcomm.c binutils/unwind-ia64.c \
  binutils/version.c libsframe/sframe*.c zlib/adler32.c zlib/crc32.c zlib/inffast.c zlib/inflate.c \
  zlib/inftrees.c zlib/zutil.c "$@"
