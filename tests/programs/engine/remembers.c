/* Crashes once its process has used some processor time, which no snapshot can give back. */
#include <time.h>

#include "driver.h"

static int run(const unsigned char *input, size_t size) {
  clock_t start = clock();
  if (start > CLOCKS_PER_SEC / 20) *nowhere = input[size];
  while (clock() < start + CLOCKS_PER_SEC / 100) {}
  return 0;
}
