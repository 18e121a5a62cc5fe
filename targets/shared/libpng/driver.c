#include "input.h"

#include "png.h"

/* Decodes an image of any size, but only its first rows, and only if they are short.
   Checksums are ignored, as in libpng's own fuzzer. */
int main(int argc, char **argv) {
  static png_byte row[4096];
  size_t n;
  char *in = read_input(argc, argv, &n);
  FILE *stream = fmemopen(in, n + 1, "rb");
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
  png_infop info = png_create_info_struct(png);
  if (!setjmp(png_jmpbuf(png))) {
    png_init_io(png, stream);
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
    if (png_get_rowbytes(png, info) <= sizeof row)
      for (png_uint_32 y = 0; y < 64 && y < png_get_image_height(png, info); y++)
        png_read_row(png, row, NULL);
  }
  png_destroy_read_struct(&png, &info, NULL);
  fclose(stream);
  free(in);
  return 0;
}
