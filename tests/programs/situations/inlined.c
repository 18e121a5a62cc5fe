#include <stdio.h>

static int *volatile targets[2];

static inline __attribute__((always_inline)) void store(int index) {
  *targets[index] = index; /* inner */
}

int main(void) {
  if (getchar() == 'R') store(1); /* outer */
  return 0;
}
