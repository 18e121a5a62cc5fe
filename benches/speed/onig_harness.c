/* The Oniguruma targets' driver as a libFuzzer-style harness. -DWITH_MAIN makes it a program.
 * Input: a byte for the encoding, 'i' to ignore case, the pattern, a newline, the subject. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "oniguruma.h"

/* A block of the exact size, so that the sanitizer sees a read past its end. */
static UChar *copy(const uint8_t *bytes, size_t size) { return memcpy(malloc(size), bytes, size); }

static OnigEncoding encoding_of(uint8_t letter) {
  switch (letter) {
    case 'u': return ONIG_ENCODING_UTF8;
    case 'g': return ONIG_ENCODING_GB18030;
    case 'k': return ONIG_ENCODING_EUC_KR;
    case 'l': return ONIG_ENCODING_ISO_8859_1;
    default: return ONIG_ENCODING_ASCII;
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *newline = size < 3 ? NULL : memchr(data + 2, '\n', size - 2);
  if (!newline) return 0;
  size_t pattern_size = newline - (data + 2), subject_size = data + size - (newline + 1);
  UChar *pattern = copy(data + 2, pattern_size), *subject = copy(newline + 1, subject_size);
  UChar *end = subject + subject_size;
  OnigEncoding encoding = encoding_of(data[0]);
  OnigOptionType options = data[1] == 'i' ? ONIG_OPTION_IGNORECASE : ONIG_OPTION_NONE;
  OnigErrorInfo error;
  regex_t *regex;
  onig_initialize(&encoding, 1);
  if (onig_new(&regex, pattern, pattern + pattern_size, options, encoding, ONIG_SYNTAX_DEFAULT,
               &error) == ONIG_NORMAL) {
    OnigRegion *region = onig_region_new();
    if (onigenc_is_valid_mbc_string(encoding, subject, end))
      onig_search(regex, subject, end, subject, end, region, ONIG_OPTION_NONE);
    onig_region_free(region, 1);
    onig_free(regex);
  }
  onig_end();
  free(pattern);
  free(subject);
  return 0;
}

#ifdef WITH_MAIN
int main(int argc, char **argv) {
  static uint8_t input[1 << 20];
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
  if (!file) return 2;
  size_t size = fread(input, 1, sizeof input, file);
  fclose(file);
  return LLVMFuzzerTestOneInput(input, size);
}
#endif
