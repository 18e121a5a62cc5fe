/* A fuzz target whose own main sets it up, and then starts the fuzzer's driver. */
#include <stdint.h>
#include <stdlib.h>

static int *volatile slots;

static int target(const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  int at = data[1] & 7, wide = at + 8;
  if (data[0] == 'R') /* cause */
    at = wide;
  slots[at]++; /* crash */
  return 0;
}

int LLVMFuzzerRunDriver(int *, char ***, int (*)(const uint8_t *, size_t));

int main(int count, char **arguments) {
  slots = calloc(8, sizeof *slots);
  return LLVMFuzzerRunDriver(&count, &arguments, target);
}
