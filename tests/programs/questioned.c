/* Parses a header and a payload, and prints the values that a recorded run is asked about.
 *
 * The input is "IMG", a mode letter, two 16-bit sizes, a decimal number and a space, and a payload.
 * The mode says how the run ends. A comment that starts with @ names its line for the tests. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))

struct header {
  char magic[3], mode;
  uint16_t width, height;
};

struct image {
  size_t size;
  unsigned char *pixels;
  int level : 5;
  double scale;
};

static volatile long sink;
/* An unknown count keeps the loop from being unrolled, whose copies would be one execution. */
static volatile int payload_length = 3;

KEEP static size_t area(const struct header *header) {
  return (size_t)header->width * header->height; /* @area */
}

KEEP static long sum(const unsigned char *bytes, int count) { /* @opening */
  long total = 0;
  for (int i = 0; i < count; i++) {
    total += bytes[i]; /* @add */
    printf("total %ld\n", total); /* @loop */
  }
  return total;
}

static int descending(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }

KEEP static long many(long a, long b, long c, long d, long e, long f, long seventh) {
  long all = a + b + c + d + e + f + seventh; /* @seventh */
  return sink = all; /* @summed */
}

int main(int argc, char **argv) {
  unsigned char data[64] = {0};
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  if (!file || fread(data, 1, sizeof data - 1, file) < 16) return 2;
  struct header header;
  memcpy(&header, data, sizeof header); /* @copy */
  struct image image = {.level = -3, .scale = 0.5};
  image.size = area(&header); /* @size */
  image.pixels = malloc(image.size); /* @malloc */
  memset(image.pixels, 7, image.size); /* @clear */
  long number = strtol((char *)data + 8, NULL, 10);
  long total = sum(data + 12, payload_length);
  int scanned = 1;
  sscanf("41", "%d", &scanned); /* @scan */
  int order[3] = {1, 2, 3};
  qsort(order, 3, sizeof *order, descending); /* @sort */
  many(1, 2, 3, 4, 5, 6, number); /* @before */
  printf("%zu %ld %ld %d %d %d\n", image.size, number, total, scanned, order[0], image.level); /* @print */
  fflush(stdout);
  image.pixels[0] = header.mode; /* @write */
  sink = image.pixels[0]; /* @read */
  free(image.pixels); /* @free */
  if (header.mode == 'u') sink = image.pixels[1]; /* @dangling */
  if (header.mode == 'd') free(image.pixels); /* @again */
  if (header.mode == 'z') sink = 1000 / (header.width - 6); /* @divide */
  if (header.mode == 'h')
    for (unsigned long turns = 0;; turns++) sink = turns; /* @spin */
  return 5;
}
