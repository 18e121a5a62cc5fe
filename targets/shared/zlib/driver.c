#include "input.h"
#include "zlib.h"

/* Inflates a gzip file fed 16 bytes at a time, keeping up to 32 bytes of its extra field. */
int main(int argc, char **argv) {
  size_t n, at;
  char *in = read_input(argc, argv, &n);
  unsigned char out[256];
  z_stream z = {0};
  gz_header head = {0};
  int rc = Z_OK;
  if (inflateInit2(&z, 15 + 16) != Z_OK) return 2;
  head.extra = malloc(head.extra_max = 32);
  unsigned char *extra = head.extra;
  inflateGetHeader(&z, &head);
  for (at = 0; at < n && (rc == Z_OK || rc == Z_BUF_ERROR); at += 16) {
    z.next_in = (Bytef *)in + at;
    z.avail_in = n - at < 16 ? n - at : 16;
    do {
      z.next_out = out;
      z.avail_out = sizeof out;
      rc = inflate(&z, Z_NO_FLUSH);
    } while (rc == Z_OK && z.avail_out == 0);
  }
  inflateEnd(&z);
  free(extra);
  free(in);
  return 0;
}
