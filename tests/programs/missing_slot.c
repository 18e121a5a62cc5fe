/* A lookup fails without its caller noticing, and the crash comes later.
 * Input: 'R', a mode, a slot number, then any text. The marked lines are found by the tests. */
#include <stdio.h>
#include <stdlib.h>

static int slots[64];

static int *find(unsigned slot) {
  if (slot >= 64) /* cause */
    return NULL;
  return &slots[slot];
}

static int count_letters(const unsigned char *text, size_t length) {
  int letters = 0;
  for (size_t i = 0; i < length; i++) {
    if (text[i] >= 'a')
      letters++;
  }
  return letters;
}

static void store(int *slot, int value) {
  *slot = value; /* crash */
  slots[0]++;    /* after */
}

int main(int argc, char **argv) {
  unsigned char data[12];
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : NULL;
  if (!file)
    return 2;
  size_t length = fread(data, 1, sizeof data, file);
  fclose(file);
  if (length < 3 || data[0] != 'R')
    return 1;
  if (data[1] >= 0xe0)
    abort();
  int *slot = &slots[0];
  if (data[1] & 1)
    slot = find(data[2]); /* lookup */
  int letters = count_letters(data + 3, length - 3);
  store(slot, letters); /* call */
  return 0;
}
