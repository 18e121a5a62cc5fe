/* The loader answers these calls by the module that they return to. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "driver.h"

__attribute__((noinline)) static void *next(const char *name) { return dlsym(RTLD_NEXT, name); }

static int run(const unsigned char *input, size_t size) {
  const char *name = size && input[0] == 'a' ? "puts" : "absent";
  if (dlsym(RTLD_NEXT, name)) puts("found directly");
  if (next(name)) puts("found by a call in tail position");
  return 0;
}
