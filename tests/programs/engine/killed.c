/* The input "k" has the program killed, as someone else's `kill -9` would. */
#include <signal.h>

#include "driver.h"

static int run(const unsigned char *input, size_t size) {
  if (size == 1 && input[0] == 'k') raise(SIGKILL);
  return 1;
}
