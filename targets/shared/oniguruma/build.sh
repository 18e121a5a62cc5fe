#!/bin/sh
cat >config.h <<END
#define HAVE_ALLOCA_H 1
#define HAVE_STDINT_H 1
#define HAVE_INTTYPES_H 1
#define HAVE_SYS_TYPES_H 1
#define SIZEOF_INT 4
#define SIZEOF_LONG 8
#define SIZEOF_LONG_LONG 8
#define SIZEOF_VOIDP 8
END
sh rcabench/compile.sh -I. -lm regcomp.c regenc.c regerror.c regexec.c regparse.c regsyntax.c \
  regtrav.c regversion.c st.c onig_init.c ascii.c utf8.c gb18030.c euc_kr.c iso8859_1.c \
  unicode.c unicode_unfold_key.c unicode_fold1_key.c unicode_fold2_key.c unicode_fold3_key.c
