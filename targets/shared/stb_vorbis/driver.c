#include "input.h"

#define STB_VORBIS_HEADER_ONLY
#include <stb_vorbis.c>

/* Decodes the first frames of an Ogg Vorbis stream. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  int error;
  float **samples;
  stb_vorbis *stream = stb_vorbis_open_memory((unsigned char *)in, (int)n, &error, NULL);
  if (stream) {
    for (int frame = 0; frame < 16; frame++)
      if (!stb_vorbis_get_frame_float(stream, NULL, &samples)) break;
    stb_vorbis_close(stream);
  }
  free(in);
  return 0;
}
