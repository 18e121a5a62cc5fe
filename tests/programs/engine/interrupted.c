/* Indirect jumps in a loop and in a signal handler that keeps interrupting it. */
#include <signal.h>
#include <sys/time.h>

#include "driver.h"

static volatile unsigned ticks, noise;

__attribute__((noinline)) static unsigned step(unsigned x, unsigned total) {
  switch (x % 7) {
  case 0: return total + 1;
  case 1: return total * 3;
  case 2: return total ^ x;
  case 3: return total - 9;
  case 4: return total << 1;
  case 5: return ~total;
  default: return total >> 1;
  }
}

static void on_tick(int signal) { noise = step(ticks++, noise + signal); }

static int run(const unsigned char *input, size_t size) {
  struct itimerval often = {{0, 100}, {0, 100}};
  unsigned total = size, first = 0;
  signal(SIGALRM, on_tick);
  setitimer(ITIMER_REAL, &often, NULL);
  for (int round = 0; ticks < 50; round++) {
    total = size;
    for (unsigned i = 0; i < 1000; i++) total = step(i + input[0], total);
    if (round && total != first) abort();
    first = total;
  }
  printf("%u\n", total);
  return 0;
}
