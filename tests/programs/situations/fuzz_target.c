#include <stdint.h>

#include "bug.h"

static int is_ready;

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  is_ready = *count > 0 && **arguments;
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size && data[0] == 'O') is_ready += data[size]; /* past */
  if (is_ready) parse(data, size);
  return 0;
}
