#include "input.h"

#include "gd.h"

/* Reads an image in the GIF format from a stream. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  FILE *stream = fmemopen(in, n, "rb");
  if (!stream) return 1;
  gdImagePtr image = gdImageCreateFromGif(stream);
  if (image) gdImageDestroy(image);
  fclose(stream);
  free(in);
  return 0;
}
