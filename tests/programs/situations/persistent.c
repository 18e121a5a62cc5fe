/* AFL++'s persistent mode, with the input in shared memory. */
#include <unistd.h>

#include "bug.h"

__AFL_FUZZ_INIT()

int main(void) {
  __AFL_INIT();
  unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
  while (__AFL_LOOP(1000)) parse(data, __AFL_FUZZ_TESTCASE_LEN);
  return 0;
}
