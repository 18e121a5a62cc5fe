/* The zlib target's driver as a libFuzzer-style harness. -DWITH_MAIN makes it a program. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "zlib.h"

enum { CHUNK = 16, EXTRA = 32, LONGEST_INPUT = 1 << 20 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  unsigned char out[256];
  z_stream stream = {0};
  gz_header header = {0};
  int status = Z_OK;
  if (inflateInit2(&stream, 15 + 16) != Z_OK) return 0;
  unsigned char *extra = malloc(EXTRA);
  header.extra = extra;
  header.extra_max = EXTRA;
  inflateGetHeader(&stream, &header);
  for (size_t at = 0; at < size && (status == Z_OK || status == Z_BUF_ERROR); at += CHUNK) {
    stream.next_in = (Bytef *)data + at;
    stream.avail_in = size - at < CHUNK ? size - at : CHUNK;
    do {
      stream.next_out = out;
      stream.avail_out = sizeof out;
      status = inflate(&stream, Z_NO_FLUSH);
    } while (status == Z_OK && stream.avail_out == 0);
  }
  inflateEnd(&stream);
  free(extra);
  return 0;
}

#ifdef WITH_MAIN
int main(int argc, char **argv) {
  static uint8_t input[LONGEST_INPUT];
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
  if (!file) return 2;
  size_t size = fread(input, 1, sizeof input, file);
  fclose(file);
  return LLVMFuzzerTestOneInput(input, size);
}
#endif
