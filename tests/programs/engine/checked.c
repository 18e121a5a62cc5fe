/* Accesses of every size and a poisoned frame, but only one condition outside the driver. */
#include "driver.h"

struct record {
  char a;
  short b;
  int c;
  long d;
};

__attribute__((noinline)) void fill(struct record *to, const unsigned char *from) {
  to->a = from[0];
  to->b = from[1] + to->a;
  to->c = from[2] + to->b;
  to->d = from[3] + to->c;
}

__attribute__((noinline)) long framed(const unsigned char *input) {
  struct record first, many[40];
  fill(&first, input);
  fill(&many[input[0] % 40], input);
  return first.d + many[input[0] % 40].b;
}

__attribute__((noinline)) long small_frame(const unsigned char *input) {
  struct record only;
  fill(&only, input);
  if (only.c > 200) puts("large");
  return only.d;
}

static int run(const unsigned char *input, size_t size) { return (framed(input) + small_frame(input) + size) % 5; }
