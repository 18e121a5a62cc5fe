#include "input.h"

#include "gd.h"

/* Reads an image in the GD2 format from a stream. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  FILE *stream = fmemopen(in, n + 1, "rb");
  gdImagePtr image = gdImageCreateFromGd2(stream);
  if (image) gdImageDestroy(image);
  fclose(stream);
  free(in);
  return 0;
}
