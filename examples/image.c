/* Prints the brightness of an image's left edge. It has two bugs, which docs/guide.md finds.
 * A file has a palette's letter, the width and the height in two bytes each, and the pixels. */
#include <stdio.h>
#include <stdlib.h>

struct image {
  unsigned width, height;
  unsigned short size;
  unsigned char *pixels;
};

static const int *find_palette(int letter) {
  static const int grey[] = {0, 85, 170, 255};
  if (letter != 'G')
    return NULL;
  return grey;
}

static unsigned read_number(FILE *file) {
  unsigned high = getc(file) & 0xff;
  return high << 8 | (getc(file) & 0xff);
}

static int load(struct image *image, FILE *file) {
  image->width = read_number(file);
  image->height = read_number(file);
  if (!image->width || !image->height)
    return 0;
  image->size = image->width * image->height;
  image->pixels = calloc(image->size, 1);
  return fread(image->pixels, 1, image->size, file) > 0;
}

static int brightness(const struct image *image, const int *palette) {
  unsigned sum = 0;
  for (unsigned row = 0; row < image->height; row++) {
    int colour = image->pixels[row * image->width];
    sum += palette[colour % 4];
  }
  return sum / image->height;
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  struct image image = {0};
  if (!file)
    return 2;
  const int *palette = find_palette(getc(file));
  if (load(&image, file))
    printf("%d\n", brightness(&image, palette));
  free(image.pixels);
  return fclose(file);
}
