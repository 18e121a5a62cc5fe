#include "input.h"

#include "stb_image.h"

/* Decodes an image of any supported format to four 8-bit channels. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  int width, height, channels;
  stbi_image_free(stbi_load_from_memory((stbi_uc *)in, (int)n, &width, &height, &channels, 4));
  free(in);
  return 0;
}
