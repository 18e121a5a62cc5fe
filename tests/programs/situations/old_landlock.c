/* Preloaded, this has the kernel seem to know Landlock only up to the ABI in LANDLOCK_ABI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

enum { CREATE_RULESET = 444, ASK_VERSION = 1 };

static long (*real)(long, ...);
static long newest;

__attribute__((constructor)) static void prepare(void) {
  real = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
  newest = atol(getenv("LANDLOCK_ABI"));
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (!real) prepare();
  long result = real(number, a, b, c, d, e, f);
  return number == CREATE_RULESET && (int)c == ASK_VERSION && result > newest ? newest : result;
}
